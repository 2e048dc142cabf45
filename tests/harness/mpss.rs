use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use super::{Api, DEADLINE, text};

pub struct Mpss(pub BufReader<TcpStream>);

impl Api {
    pub async fn mpss(&self) -> Mpss {
        let stream = TcpStream::connect(("127.0.0.1", self.mpss_port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Mpss(BufReader::new(stream))
    }

    /// Returns once the subscription is in force, which it shows by hearing itself on a subject of its own.
    pub async fn mpss_subscriber(&self, subjects: &[&str]) -> Mpss {
        let mut client = self.mpss().await;
        let own = format!("ready/{}", client.0.get_ref().local_addr().unwrap().port());
        client
            .send(json!({"type": "Subscriber", "subjects": ([subjects, &[&own]].concat()), "token": self.token}))
            .await;
        client.send(json!({"type": "Publisher", "data": {&own: true}})).await;
        assert_eq!(client.receive().await[&own], true);
        client
    }
}

impl Mpss {
    pub async fn send(&mut self, message: Value) {
        self.0.write_all(format!("{message}\0").as_bytes()).await.unwrap();
    }

    /// With its padding and its 0 byte. It is empty once the connection has closed.
    pub async fn receive_text(&mut self) -> String {
        let mut message = Vec::new();
        timeout(DEADLINE, self.0.read_until(0, &mut message)).await.unwrap().unwrap();
        String::from_utf8(message).unwrap()
    }

    pub async fn receive(&mut self) -> Value {
        serde_json::from_str(self.receive_text().await.trim_end_matches('\0')).unwrap()
    }

    /// The next message must be an error, and the last.
    pub async fn error(&mut self) -> String {
        let message = self.receive().await;
        assert!(message["_timeStamp"].is_u64() && message.as_object().unwrap().len() == 2, "{message}");
        assert_eq!(self.receive_text().await, "");
        text(&message["error"]).to_owned()
    }
}
