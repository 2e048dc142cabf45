use std::path::Path;

/// A self-signed certificate for this machine.
pub struct Identity {
    pub certificate: String,
    key: String,
}

impl Identity {
    pub fn new() -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
        Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() }
    }

    /// Returns the paths of the certificate and the key.
    pub fn write_to(&self, folder: &Path) -> [String; 2] {
        [("certificate.pem", &self.certificate), ("key.pem", &self.key)].map(|(name, text)| {
            std::fs::write(folder.join(name), text).unwrap();
            folder.join(name).to_str().unwrap().to_owned()
        })
    }
}
