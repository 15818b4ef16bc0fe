//! prof outlives the signals that are meant for its workload.

use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::{io, process, thread};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};

use super::conversation::Event;
use super::inherited;
use crate::ui;

pub struct Signals {
    farewell: Arc<OnceLock<(u8, String)>>,
}

impl Signals {
    pub fn listen(events: Sender<Event>) -> io::Result<Self> {
        // Under nohup, a hang-up stays ignored.
        let hang_up = (!inherited::was_ignored(SIGHUP)).then_some(SIGHUP);
        let caught = [SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ].into_iter().chain(hang_up);
        let mut signals = signal_hook::iterator::Signals::new(caught)?;
        let farewell = Arc::new(OnceLock::<(u8, String)>::new());
        let last_words = Arc::clone(&farewell);
        thread::Builder::new().name("signals".into()).spawn(move || {
            for signal in signals.forever() {
                match (signal, last_words.get()) {
                    // A file size limit becomes a write error. Schedulers send the other to every process.
                    (SIGXFSZ | SIGXCPU, _) => {}
                    (SIGINT | SIGQUIT | SIGTERM, Some((code, message))) => {
                        ui::say(message);
                        process::exit((*code).into());
                    }
                    _ => _ = events.send(Event::Signal(signal)),
                }
            }
        })?;
        Ok(Signals { farewell })
    }

    /// With the workload gone, an interruption is meant for prof itself.
    pub fn exit_on_interrupt(&self, code: u8, message: String) {
        let _ = self.farewell.set((code, message));
    }
}
