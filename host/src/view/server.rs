//! HTTP: `/TOKEN/` is the page, `/TOKEN/NAME` an asset, and `/TOKEN/api/NAME` takes a question as JSON.

use std::io::{Cursor, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use anyhow::{Context, Result, anyhow};
use tiny_http::{Header, Method, Request};

use super::access::{self, Token};
use super::{Api, assets};

const MAX_QUESTION_BYTES: usize = 4 << 20;

/// The page may run its own scripts and ask its own server, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

type Response = tiny_http::Response<Cursor<Vec<u8>>>;

pub struct Server {
    http: tiny_http::Server,
    port: u16,
    token: Token,
    /// Leads to the token, for our own user alone. Anyone can read it on the browser's command line.
    ticket: Token,
}

impl Server {
    /// Port 0 is any free one.
    pub fn bind(port: u16) -> Result<Server> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on 127.0.0.1:{port}; choose another --port, or leave it out"))?;
        // Connections inherit it. Without it, the end of an answer waits for a delayed acknowledgement.
        rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
        let port = listener.local_addr()?.port();
        let http = tiny_http::Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
        Ok(Server { http, port, token: Token::new()?, ticket: Token::new()? })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        self.address_with(&self.token)
    }

    /// An address that is safe to put on a command line.
    pub fn entrance(&self) -> String {
        self.address_with(&self.ticket)
    }

    fn address_with(&self, token: &Token) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, token.as_str())
    }

    /// Returns only if the listening socket fails.
    pub fn serve(&self, api: &Api) -> Result<()> {
        thread::scope(|scope| {
            loop {
                let mut request = self.http.recv().context("cannot accept connections")?;
                // A slow question or client holds up no other. Without a thread, the client gets an error.
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    let response = self.answer(&mut request, api);
                    let _ = request.respond(response);
                });
            }
        })
    }

    fn answer(&self, request: &mut Request, api: &Api) -> Response {
        let host = request.headers().iter().find(|header| header.field.equiv("Host"));
        if !host.is_some_and(|host| access::names_loopback(host.value.as_str())) {
            return refusal(403, "prof view answers only at 127.0.0.1 and localhost.");
        }
        let path = request.url().split('?').next().unwrap_or_default().trim_start_matches('/').to_owned();
        let (token, name) = path.split_once('/').map_or((&*path, None), |(token, name)| (token, Some(name)));
        let is_own = || request.remote_addr().is_some_and(|&peer| access::is_own_connection(peer, self.port));
        let name = match (self.token.is(token), name) {
            (true, Some(name)) => name,
            (has_token, _) if has_token || (self.ticket.is(token) && is_own()) => {
                return with_header(refusal(303, ""), "Location", &format!("/{}/", self.token.as_str()));
            }
            _ => return refusal(403, "Open the whole address that prof view printed. Each start has a new one."),
        };
        match (request.method(), name.strip_prefix("api/"), assets::find(name)) {
            (Method::Post, Some(topic), _) => match question(request).and_then(|it| api.answer(topic, &it)) {
                Ok(json) => response(200, "application/json", json),
                Err(error) => refusal(400, &format!("{error:#}")),
            },
            (Method::Get | Method::Head, _, Some((media_type, text))) => response(200, media_type, text.into()),
            _ => refusal(404, "There is no such page."),
        }
    }
}

fn question(request: &mut Request) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    request.as_reader().take(MAX_QUESTION_BYTES as u64 + 1).read_to_end(&mut body)?;
    anyhow::ensure!(body.len() <= MAX_QUESTION_BYTES, "a request may have at most {} MB", MAX_QUESTION_BYTES >> 20);
    Ok(body)
}

fn refusal(status: u16, reason: &str) -> Response {
    response(status, "text/plain", reason.into())
}

fn response(status: u16, media_type: &str, body: Vec<u8>) -> Response {
    let headers = [
        ("Content-Type", &*format!("{media_type}; charset=utf-8")),
        ("Content-Security-Policy", POLICY),
        ("X-Content-Type-Options", "nosniff"),
        ("Cross-Origin-Resource-Policy", "same-origin"),
        ("Cross-Origin-Opener-Policy", "same-origin"),
        ("Referrer-Policy", "no-referrer"),
        ("Cache-Control", "no-store"),
    ];
    let response = Response::from_data(body).with_status_code(status).with_chunked_threshold(usize::MAX);
    headers.into_iter().fold(response, |response, (name, value)| with_header(response, name, value))
}

fn with_header(response: Response, name: &str, value: &str) -> Response {
    response.with_header(Header::from_bytes(name, value).expect("our headers are ASCII"))
}
