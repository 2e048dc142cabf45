//! Follows `docs/guides/send-webhooks.md` with 200 customers, some of whose endpoints misbehave.

use futures_util::{StreamExt, stream};
use standardwebhooks::Webhook;

use crate::harness::*;

const CUSTOMERS: usize = 200;
const EVENTS_EACH: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Good,
    Down,
    Hangs,
    Fails,
    Gone,
    Redirects,
}

struct Customer {
    name: String,
    api: Api,
    health: Health,
    endpoint: Target,
    secret: String,
}

impl Customer {
    async fn sign_up(admin: &Api, number: usize, redirect_to: &str) -> Self {
        let name = format!("customer-{number}");
        let (health, act) = match number % 20 {
            0 => (Health::Down, Act::HangUp),
            1 => (Health::Hangs, Act::Hold),
            2 => (Health::Fails, Act::status(500)),
            3 => (Health::Gone, Act::status(410)),
            4 => (Health::Redirects, Act::Answer(307, vec![("location", redirect_to.to_owned())], "".into())),
            _ => (Health::Good, Act::status(204)),
        };
        let endpoint = Target::always(act).await;
        let url = if health == Health::Down { closed_url() } else { endpoint.url.clone() };
        let permissions = json!({"relay": true, "read": "customers/{name}/#", "create": "customers/{name}/#"});
        let api = admin.sign_up(&name, permissions).await;
        // With this timeout, an event that waited for a hung endpoint would miss the test's deadline.
        let settings = json!({"type": "webhook", "webhook": url, "headers": {"Authorization": name}, "timeout": "5m"});
        let reply = api.try_channel(&format!("customers/{name}/#"), "main", settings).await;
        assert_eq!(reply.status, 201, "{}", reply.json);
        Self { name, api, health, endpoint, secret: text(&reply.json["signing_secret"]).to_owned() }
    }

    async fn channel_once(&self, holds: impl Fn(&Value) -> bool) -> Value {
        let probe = async || {
            let channels = self.api.get("/channels").await.ok()["channels"].as_array().unwrap().clone();
            assert_eq!(column(&channels, "owner"), self.name);
            channels.into_iter().find(&holds)
        };
        eventually(&format!("the channel of {} shows its state", self.name), probe).await
    }
}

#[tokio::test]
async fn healthy_customers_get_signed_events_whatever_the_others_endpoints_do() {
    let (mongo, elsewhere) = (Mongo::start().await, Target::ok().await);
    let system = mongo.system(&["--token", "root"], &["--allow-target", "127.0.0.0/8"]).await;
    let admin = system.api.with_token("root");
    let sign_up = |number| Customer::sign_up(&admin, number, &elsewhere.url);
    let customers: Vec<_> = stream::iter(0..CUSTOMERS).map(sign_up).buffered(16).collect().await;

    let app = admin.sign_up("app", json!({"write": "customers/#"})).await;
    for number in 0..EVENTS_EACH {
        let event = |Customer { name, .. }: &Customer| json!({"topic": format!("customers/{name}/invoices"), "event": {"data": {"for": name, "number": number}}});
        app.post("/pub?wait=0", customers.iter().map(event).collect()).await.ok();
    }

    let strangers_library = Webhook::new(&customers[0].secret).unwrap();
    for customer in customers.iter().filter(|customer| customer.health == Health::Good) {
        let channel = customer.channel_once(|channel| channel["depth"] == 0).await;
        assert_eq!((&channel["state"], &channel["last_error"]), (&json!("active"), &Value::Null));
        let (requests, library) = (customer.endpoint.received(), Webhook::new(&customer.secret).unwrap());
        assert_eq!((requests.len(), customer.endpoint.ids().len()), (EVENTS_EACH, EVENTS_EACH));
        for request in requests {
            library.verify(&request.body, &request.headers).unwrap();
            assert!(strangers_library.verify(&request.body, &request.headers).is_err());
            assert_eq!(
                (text(&request.json()["for"]), request.header("authorization")),
                (&*customer.name, &*customer.name)
            );
        }
    }

    for customer in &customers {
        let (state, error) = match customer.health {
            Health::Good | Health::Hangs => continue,
            Health::Down => ("failing", "ECONNREFUSED"),
            Health::Fails => ("failing", "500"),
            Health::Gone => ("disabled", "410"),
            Health::Redirects => ("failing", "307"),
        };
        let channel = customer.channel_once(|channel| channel["state"] == state).await;
        assert_contains(text(&channel["last_error"]), error);
        assert_eq!(channel["depth"], EVENTS_EACH);
    }
    assert_eq!(elsewhere.count(), 0);

    for customer in customers.iter().filter(|customer| customer.health == Health::Hangs) {
        customer.endpoint.release();
        customer.channel_once(|channel| channel["depth"] == 0).await;
        assert_eq!(customer.endpoint.ids().len(), EVENTS_EACH);
    }
}
