//! The operator's password, of which the gateway keeps only a slow hash.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use moka::sync::Cache;
use ring::digest::{SHA256, digest};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::state_folder::StateFolder;

const USER: &str = "admin";
const PASSWORD_FILE: &str = "admin-password";
const HASH_FILE: &str = "admin-password.hash";
const SCHEME: &str = "pbkdf2-sha256";
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).expect("it is not zero");
const MIN_PASSWORD: usize = 8;
const PERMIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The delay after a wrong password, which limits the CPU time that guessing can use.
const FAILURE_DELAY: Duration = Duration::from_millis(500);

/// Returns the path of the admin's password in this state folder.
pub fn password_file(state_folder: &Path) -> PathBuf {
    state_folder.join(PASSWORD_FILE)
}

pub(crate) struct Credentials {
    hash: Hash,
    /// The results of earlier checks, keyed by the SHA-256 of the password that was sent.
    verdicts: Cache<Vec<u8>, bool>,
    hash_permit: Arc<Semaphore>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Right,
    Wrong,
    /// Too many other passwords are being checked.
    Busy,
}

#[derive(Clone)]
struct Hash {
    rounds: NonZeroU32,
    salt: Vec<u8>,
    derived: Vec<u8>,
}

impl Hash {
    fn of(password: &str) -> Self {
        let mut hash = Self { rounds: ROUNDS, salt: rand::random::<[u8; 16]>().into(), derived: vec![0; 32] };
        pbkdf2::derive(PBKDF2_HMAC_SHA256, ROUNDS, &hash.salt, password.as_bytes(), &mut hash.derived);
        hash
    }

    fn parse(text: &str) -> Option<Self> {
        let [SCHEME, rounds, salt, derived] = Vec::from_iter(text.split('$'))[..] else { return None };
        let [salt, derived] = [salt, derived].map(|bytes| BASE64_STANDARD.decode(bytes).ok());
        Some(Self { rounds: rounds.parse().ok()?, salt: salt?, derived: derived? })
    }

    fn text(&self) -> String {
        let [salt, derived] = [&self.salt, &self.derived].map(|bytes| BASE64_STANDARD.encode(bytes));
        format!("{SCHEME}${}${salt}${derived}", self.rounds)
    }

    fn matches(&self, password: &[u8]) -> bool {
        pbkdf2::verify(PBKDF2_HMAC_SHA256, self.rounds, &self.salt, password, &self.derived).is_ok()
    }
}

impl Credentials {
    /// Loads or generates the password. The password file is for the operator, who may change or delete it.
    pub(crate) fn open(folder: &StateFolder) -> Result<Self> {
        let (mut password, stored) = (folder.read(PASSWORD_FILE)?, folder.read(HASH_FILE)?);
        let path = folder.path(PASSWORD_FILE);
        if password.is_none() && stored.is_none() {
            // The password must not start with `-`, which a command would read as an option.
            let generated = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>()).replace(['-', '_'], "0");
            folder.write(PASSWORD_FILE, password.insert(generated))?;
            tracing::info!("the password of the user {USER} is in {}", path.display());
        }
        let hash = match (password, stored.as_deref().and_then(Hash::parse)) {
            (Some(password), Some(hash)) if hash.matches(password.as_bytes()) => hash,
            (Some(password), _) => {
                let is_long = password.chars().count() >= MIN_PASSWORD;
                ensure!(is_long, "{} must hold at least {MIN_PASSWORD} characters", path.display());
                let hash = Hash::of(&password);
                // A mounted Secret is read-only, and keeps its password file anyway.
                let _ = folder.write(HASH_FILE, &hash.text());
                hash
            }
            (None, hash) => {
                hash.with_context(|| format!("{} is damaged; delete it", folder.path(HASH_FILE).display()))?
            }
        };
        Ok(Self { hash, verdicts: Cache::new(1024), hash_permit: Arc::new(Semaphore::new(1)) })
    }

    /// Checks the value of an `Authorization` header.
    pub(crate) async fn check(&self, authorization: &str) -> Verdict {
        let encoded = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let sent = encoded.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim()).ok()).unwrap_or_default();
        let Some(password) = sent.strip_prefix(format!("{USER}:").as_bytes()).map(Vec::from) else {
            return Verdict::Wrong;
        };
        let key = digest(&SHA256, &password).as_ref().to_vec();
        let known = || self.verdicts.get(&key).map(|is_right| if is_right { Verdict::Right } else { Verdict::Wrong });
        if let Some(verdict) = known() {
            return verdict;
        }
        let Ok(Ok(permit)) = timeout(PERMIT_TIMEOUT, self.hash_permit.clone().acquire_owned()).await else {
            return Verdict::Busy;
        };
        if let Some(verdict) = known() {
            return verdict;
        }
        let (hash, verdicts) = (self.hash.clone(), self.verdicts.clone());
        let checking = tokio::task::spawn_blocking(move || {
            let is_right = hash.matches(&password);
            verdicts.insert(key, is_right);
            if !is_right {
                std::thread::sleep(FAILURE_DELAY);
            }
            drop(permit);
            is_right
        });
        if checking.await.unwrap_or(false) { Verdict::Right } else { Verdict::Wrong }
    }
}
