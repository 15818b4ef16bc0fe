//! Spins in a spawned thread.

#[inline(never)]
fn spin() {
    for step in 0..400_000_000u64 {
        std::hint::black_box(step);
    }
}

#[inline(never)]
fn worker() {
    spin();
    std::hint::black_box(());
}

fn main() {
    std::thread::spawn(worker).join().unwrap();
}
