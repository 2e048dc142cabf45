//! Runs `providers.test.js`, in which Stripe's and GitHub's own libraries sign and verify.

use crate::harness::*;

#[tokio::test]
async fn the_providers_libraries_sign_what_we_accept_and_verify_what_we_deliver() {
    let system = System::start().await;
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/webhooks/providers.test.js");
    let mut node = Process::with_env("node", &[program], &[("RELAYER_URL", &format!("http://{}", system.api.address))]);
    assert!(node.exit().await.success(), "{}", node.output());
}
