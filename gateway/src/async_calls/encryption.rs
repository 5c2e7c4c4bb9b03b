//! Encrypts the calls that an earlier release stored unencrypted.

use std::time::Duration;

use preheat_storage::Store;
use tokio::time::sleep;

/// During a rollout, gateways of the earlier release keep storing unencrypted calls after this one has started.
const INTERVAL: Duration = Duration::from_secs(60);
const OPENING_INTERVAL: Duration = Duration::from_secs(1);

/// Never returns. Errors are ignored here, because the store logs and counts them.
pub(super) async fn encrypt_clear_calls(store: Store) {
    while !store.is_open() {
        sleep(OPENING_INTERVAL).await;
    }
    loop {
        let _ = store.encrypt_clear_calls().await;
        sleep(INTERVAL).await;
    }
}
