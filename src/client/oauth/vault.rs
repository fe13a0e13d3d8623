//! Logins as the store has them. They are encrypted, so that a copy of the database holds no token.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::OAuthError;
use super::client::{Client, Tokens};
use crate::mcp::authorization::add_scopes;
use crate::secret::Secret;
use crate::store::{Entry, Store, StoreError, Swap};
use crate::timestamp::Timestamp;

/// The name of the secret that logins are encrypted with.
pub(crate) const KEY_NAME: &str = "login.key";
const KEY_VARIABLE: &str = "CALLBOARD_SECRET_LOGIN_KEY";
/// Where the key is kept if that secret is not set: in the folder of a SQLite store.
const KEY_FILE: &str = "login.key";
const KEY_BYTES: usize = 32;

const LOGIN: &str = "login";
/// The scopes that the next login has to ask for. They are an entry of their own, so that adding
/// one cannot collide with a refresh.
const SCOPES: &str = "login.scopes";
const MOST_SCOPES: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Login {
    pub client: Client,
    pub tokens: Tokens,
    /// Until then, some process has the sole right to refresh it.
    pub refreshing_until: Option<Timestamp>,
}

/// A login as it was read.
pub(super) struct StoredLogin {
    pub login: Login,
    entry: Entry,
}

pub(super) type KeySource = Box<dyn Fn() -> Option<Secret> + Send + Sync>;

pub(super) struct Vault {
    pub store: Store,
    /// Looks up [`KEY_NAME`].
    pub secret: KeySource,
}

impl Vault {
    pub(super) async fn read(&self, id: &str) -> Result<Option<StoredLogin>, OAuthError> {
        let Some(entry) = self.store.backend().entry(LOGIN, id).await? else { return Ok(None) };
        let login = decrypt(&self.key()?, &entry).ok_or_else(|| {
            OAuthError::Key(format!("its login was stored under another key ({KEY_VARIABLE})"))
        })?;
        Ok(Some(StoredLogin { login, entry }))
    }

    /// `None` if the store no longer has `old`.
    pub(super) async fn replace(
        &self,
        old: &StoredLogin,
        login: Login,
    ) -> Result<Option<StoredLogin>, OAuthError> {
        let value = encrypt(&self.key()?, &old.entry.key, &login)?;
        let entry = Entry { value, ..old.entry.clone() };
        let swap = Swap::Put { entry: entry.clone(), expected: Some(old.entry.value.clone()) };
        Ok(self.store.backend().swap(vec![swap]).await?.then_some(StoredLogin { login, entry }))
    }

    /// Stores a new login, which has asked for `scopes`.
    pub(super) async fn put(
        &self,
        id: &str,
        login: &Login,
        scopes: &[String],
    ) -> Result<(), OAuthError> {
        let value = encrypt(&self.key()?, id, login)?;
        self.update(LOGIN, id, |_| Some(value.clone())).await?;
        self.update(SCOPES, id, |_| Some(json!(scopes).to_string())).await?;
        Ok(())
    }

    /// Says whether there was a login. It needs no key.
    pub(super) async fn delete(&self, id: &str) -> Result<bool, StoreError> {
        self.update(SCOPES, id, |_| None).await?;
        self.update(LOGIN, id, |_| None).await
    }

    pub(super) async fn wanted_scopes(&self, id: &str) -> Result<Vec<String>, StoreError> {
        Ok(scopes_in(self.store.backend().entry(SCOPES, id).await?.as_ref()))
    }

    pub(super) async fn want_scopes(&self, id: &str, more: &[String]) -> Result<(), StoreError> {
        let add = |entry: Option<&Entry>| {
            let mut scopes = scopes_in(entry);
            add_scopes(&mut scopes, more);
            scopes.truncate(MOST_SCOPES);
            (!scopes.is_empty()).then(|| json!(scopes).to_string())
        };
        self.update(SCOPES, id, add).await.map(drop)
    }

    /// Gives an entry a new value, or none. Says whether it was there before.
    async fn update(
        &self,
        kind: &'static str,
        id: &str,
        new_value: impl Fn(Option<&Entry>) -> Option<String>,
    ) -> Result<bool, StoreError> {
        let store = self.store.backend();
        loop {
            let old = store.entry(kind, id).await?;
            let was_there = old.is_some();
            let swap = match (new_value(old.as_ref()), old) {
                (None, None) => return Ok(false),
                (Some(value), Some(old)) if value == old.value => return Ok(true),
                (None, Some(old)) => Swap::Delete(old),
                (Some(value), old) => Swap::Put {
                    entry: Entry { kind, key: id.into(), due_at: None, value },
                    expected: old.map(|old| old.value),
                },
            };
            if store.swap(vec![swap]).await? {
                return Ok(was_there);
            }
        }
    }

    pub(super) fn key(&self) -> Result<LessSafeKey, OAuthError> {
        let text = match ((self.secret)(), self.store.backend().folder()) {
            (Some(secret), _) if secret.expose().len() >= KEY_BYTES => secret.expose().into(),
            (None, Some(folder)) => {
                let file = folder.join(KEY_FILE);
                read_or_make_key(&file)
                    .map_err(|error| OAuthError::Key(format!("{}: {error}", file.display())))?
            }
            // A store in memory never leaves the process.
            (None, None) if !self.store.is_durable() => String::new(),
            _ => {
                return Err(OAuthError::Key(format!(
                    "logins are stored encrypted, so {KEY_VARIABLE} must be set to at least \
                     {KEY_BYTES} random characters"
                )));
            }
        };
        let key = UnboundKey::new(&CHACHA20_POLY1305, &Sha256::digest(text));
        Ok(LessSafeKey::new(key.map_err(cannot_encrypt)?))
    }
}

fn scopes_in(entry: Option<&Entry>) -> Vec<String> {
    entry.and_then(|entry| serde_json::from_str(&entry.value).ok()).unwrap_or_default()
}

fn read_or_make_key(path: &Path) -> io::Result<String> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.read(true).append(true).create(true).open(path)?;
    // Of two processes that find it empty, only one may fill it.
    file.lock()?;
    let mut key = String::new();
    file.read_to_string(&mut key)?;
    if key.is_empty() {
        key = BASE64.encode(random::<KEY_BYTES>().map_err(io::Error::other)?);
        file.write_all(key.as_bytes())?;
        file.sync_all()?;
    }
    Ok(key.trim().into())
}

/// The result is bound to `id`, so that it cannot be passed off as another server's login.
fn encrypt(key: &LessSafeKey, id: &str, login: &Login) -> Result<String, OAuthError> {
    let nonce = random::<NONCE_LEN>()?;
    let mut bytes = json!(login).to_string().into_bytes();
    key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(id), &mut bytes)
        .map_err(cannot_encrypt)?;
    Ok(json!(BASE64.encode([&nonce[..], &bytes].concat())).to_string())
}

fn decrypt(key: &LessSafeKey, entry: &Entry) -> Option<Login> {
    let mut bytes = BASE64.decode(entry.value.trim_matches('"')).ok()?;
    let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    let nonce = Nonce::assume_unique_for_key(*nonce);
    serde_json::from_slice(key.open_in_place(nonce, Aad::from(&entry.key), sealed).ok()?).ok()
}

fn random<const N: usize>() -> Result<[u8; N], OAuthError> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(cannot_encrypt)?;
    Ok(bytes)
}

fn cannot_encrypt(_: ring::error::Unspecified) -> OAuthError {
    OAuthError::Key("logins cannot be encrypted on this system".into())
}
