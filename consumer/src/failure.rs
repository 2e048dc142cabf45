//! Why an attempt got no response, named as `CODE(step)`.

use std::{error::Error, io};

use rustls::CertificateError;

use crate::egress::Blocked;

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// Another attempt may do better.
    Transport(String),
    Final(String),
}

impl Failure {
    pub fn timeout(step: &str) -> Self {
        Self::Transport(format!("ETIMEDOUT({step})"))
    }
}

impl From<Blocked> for Failure {
    fn from(blocked: Blocked) -> Self {
        Self::Final(blocked.to_string())
    }
}

/// The text is all our own, because the client's errors print the URL, credentials and all.
impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if let Some(blocked) = cause::<Blocked>(&error) {
            return blocked.clone().into();
        }
        if error.is_builder() {
            return Self::Final("EINVAL(request)".to_owned());
        }
        let (code, step) = if error.is_dns() {
            ("ENOTFOUND", "getaddrinfo")
        } else if let Some(tls) = cause::<rustls::Error>(&error) {
            (tls_code(tls), "tls")
        } else if cause::<hyper::Error>(&error).is_some_and(hyper::Error::is_parse) {
            ("EPROTO", "parse")
        } else {
            let kind = causes(&error).filter_map(|cause| cause.downcast_ref::<io::Error>()).last().map(io::Error::kind);
            (io_code(kind), if error.is_connect() { "connect" } else { "read" })
        };
        Self::Transport(format!("{code}({step})"))
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An `io::Error` passes over the error that it wraps when asked for its source.
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

fn cause<T: Error + 'static>(error: &reqwest::Error) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn tls_code(error: &rustls::Error) -> &'static str {
    let rustls::Error::InvalidCertificate(fault) = error else { return "EPROTO" };
    match fault {
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "CERT_HAS_EXPIRED",
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => "CERT_NOT_YET_VALID",
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => "CERT_WRONG_HOST",
        _ => "CERT_UNTRUSTED",
    }
}

fn io_code(kind: Option<io::ErrorKind>) -> &'static str {
    use io::ErrorKind::*;
    match kind {
        Some(ConnectionRefused) => "ECONNREFUSED",
        Some(TimedOut) => "ETIMEDOUT",
        Some(HostUnreachable) => "EHOSTUNREACH",
        Some(NetworkUnreachable | NetworkDown) => "ENETUNREACH",
        Some(AddrNotAvailable) => "EADDRNOTAVAIL",
        Some(PermissionDenied) => "EACCES",
        Some(InvalidData | InvalidInput) => "EPROTO",
        None | Some(ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof) => "ECONNRESET",
        Some(_) => "EIO",
    }
}
