//! One authenticated SSH connection, and commands on it.

use std::{io, net::Shutdown, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use russh::{
    AlgorithmKind, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Disconnect,
    client::{self, Handle, Msg},
    keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate, agent::client::AgentClient},
};
use tokio::{io::AsyncRead, net::TcpStream};
use tokio_util::io::StreamReader;

use super::{
    algorithms,
    dial::dial,
    identity,
    known_hosts::{self, HostKeys},
};
use crate::{
    model::git_url::SshUrl,
    source::git::{Access, Error, caller},
    support::net,
};

const MAX_COMPLAINT: usize = 400;
/// sshd hangs up after six refusals by default.
const MAX_AGENT_KEYS: usize = 6;
const NO_KNOWN_KEY_TYPE: &str =
    "the server has no host key of a type that known_hosts has for it; add one, which ssh-keyscan prints";

/// What a Secret, or the caller's home, has for one server.
#[derive(Clone)]
pub struct Keys {
    hosts: HostKeys,
    identities: Vec<Arc<PrivateKey>>,
    uses_agent: bool,
}

impl Keys {
    /// Blocks.
    pub fn load(url: &SshUrl, access: &Access) -> Result<Self, Error> {
        let (known, identities, uses_agent) = match access.get("identity").map(String::from_utf8_lossy) {
            Some(text) => {
                let key = identity::decode(&text, access.text("password")).ok_or_else(|| {
                    Error::authentication(
                        "cannot read the Secret's identity; give an Ed25519, ECDSA or RSA private key, with its passphrase as password",
                    )
                })?;
                (access.text("known_hosts").unwrap_or_default().to_owned(), vec![key], false)
            }
            None if access.is_callers => (
                caller::known_hosts(),
                caller::identities().filter_map(|text| identity::decode(&text, None)).collect(),
                true,
            ),
            None => {
                return Err(Error::authentication(
                    "SSH needs a key; name a Secret with identity and known_hosts in secretRef",
                ));
            }
        };
        let hosts = HostKeys::parse(&known, &url.address);
        if hosts.is_empty() {
            let name = known_hosts::name(&url.address);
            return Err(Error::authentication(format!(
                "known_hosts has no key for {name}; add one, which ssh-keyscan prints"
            )));
        }
        Ok(Self { hosts, identities: identities.into_iter().map(Arc::new).collect(), uses_agent })
    }
}

impl From<russh::Error> for Error {
    fn from(error: russh::Error) -> Self {
        match error {
            russh::Error::NoCommonAlgo { kind, ours, theirs } => {
                let setting = match kind {
                    AlgorithmKind::Key => return Self::authentication(NO_KNOWN_KEY_TYPE),
                    AlgorithmKind::Kex => "KexAlgorithms",
                    AlgorithmKind::Cipher => "Ciphers",
                    AlgorithmKind::Mac => "MACs",
                    AlgorithmKind::Compression => "methods of compression",
                };
                Self::unreachable(algorithms::mismatch(setting, &ours, &theirs))
            }
            error => Self::unreachable(format!("SSH failed: {error}; check the URL and the server")),
        }
    }
}

impl client::Handler for HostKeys {
    type Error = Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Error> {
        self.check(shown).map(|()| true).map_err(|shown| {
            Error::authentication(format!(
                "known_hosts does not trust the host key {shown}; if the server's key has really changed, update known_hosts"
            ))
        })
    }
}

/// russh keeps the socket in a task of its own, which a silent server would keep alive.
struct Hangup(std::net::TcpStream);

impl Drop for Hangup {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

fn guarded(stream: TcpStream) -> io::Result<(TcpStream, Hangup)> {
    stream.set_nodelay(true)?;
    let stream = stream.into_std()?;
    Ok((TcpStream::from_std(stream.try_clone()?)?, Hangup(stream)))
}

pub struct Session {
    handle: Handle<HostKeys>,
    _hangup: Hangup,
}

pub type Input = ChannelWriteHalf<Msg>;

impl Session {
    pub async fn open(url: &SshUrl, access: &Access, keys: &Keys) -> Result<Self, Error> {
        let stream = dial(&url.address, access.proxy.as_ref()).await.map_err(|error| {
            let cause = net::root_cause(&*error);
            Error::unreachable(format!("cannot connect: {cause}; check the URL, the network and any proxy"))
        })?;
        let (stream, hangup) = guarded(stream).map_err(|error| Error::broken(&error))?;
        let preferred = algorithms::offered(&keys.hosts);
        let config = Arc::new(client::Config { preferred, ..Default::default() });
        let handle = client::connect_stream(config, stream, keys.hosts.clone()).await?;
        let mut session = Self { handle, _hangup: hangup };
        if session.authenticate(&url.user, keys).await? {
            return Ok(session);
        }
        Err(Error::authentication(match &keys.identities[..] {
            [key] if !keys.uses_agent => {
                let key = key.fingerprint(HashAlg::Sha256);
                format!("the server refused the key {key} for user {:?}; add it to the repository's deploy keys", url.user)
            }
            _ => "the server accepted no key of the SSH agent or ~/.ssh; ssh-add one, or pass the Secret that secretRef names".into(),
        }))
    }

    /// Offers each key once.
    async fn authenticate(&mut self, user: &str, keys: &Keys) -> Result<bool, Error> {
        if keys.uses_agent
            && let Ok(mut agent) = AgentClient::connect_env().await
        {
            for identity in agent.request_identities().await.unwrap_or_default().iter().take(MAX_AGENT_KEYS) {
                let key = identity.public_key().into_owned();
                let hash = self.hash(key.algorithm().is_rsa()).await?;
                let outcome = self.handle.authenticate_publickey_with(user, key, hash, &mut agent).await;
                if outcome.is_ok_and(|outcome| outcome.success()) {
                    return Ok(true);
                }
            }
        }
        for key in &keys.identities {
            let key = PrivateKeyWithHashAlg::new(key.clone(), self.hash(key.algorithm().is_rsa()).await?);
            if self.handle.authenticate_publickey(user, key).await?.success() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn hash(&mut self, is_rsa: bool) -> Result<Option<HashAlg>, Error> {
        Ok(if is_rsa { self.handle.best_supported_rsa_hash().await?.unwrap_or(Some(HashAlg::Sha256)) } else { None })
    }

    /// The output ends in an error that quotes the command's standard error.
    pub async fn run(&mut self, command: String) -> Result<(Input, impl AsyncRead + Send + use<>), Error> {
        let (output, input) = self.handle.channel_open_session().await?.split();
        input.set_env(false, "GIT_PROTOCOL", "version=2").await?;
        input.exec(true, command).await?;
        let chunks = stream::try_unfold((output, Vec::new()), |(mut output, mut complaint)| async move {
            let chunk = next_chunk(&mut output, &mut complaint).await.map_err(io::Error::other)?;
            Ok::<_, io::Error>(chunk.map(|chunk| (chunk, (output, complaint))))
        });
        Ok((input, StreamReader::new(chunks)))
    }

    /// Says goodbye in the background, which keeps the server's log quiet.
    pub fn close(self, input: Option<Input>) {
        tokio::spawn(tokio::time::timeout(Duration::from_secs(1), async move {
            let Self { handle, _hangup } = self;
            if let Some(input) = input {
                let _ = (input.data_bytes(&b"0000"[..]).await, input.eof().await);
            }
            let _ = handle.disconnect(Disconnect::ByApplication, "", "").await;
            let _ = handle.await;
        }));
    }
}

async fn next_chunk(output: &mut ChannelReadHalf, complaint: &mut Vec<u8>) -> Result<Option<Bytes>, Error> {
    let mut has_succeeded = false;
    loop {
        match output.wait().await {
            Some(ChannelMsg::Data { data }) => return Ok(Some(data)),
            Some(ChannelMsg::ExtendedData { data, .. }) => {
                complaint.extend(data.iter().take(MAX_COMPLAINT - complaint.len()))
            }
            Some(ChannelMsg::ExitStatus { exit_status }) => has_succeeded = exit_status == 0,
            None | Some(ChannelMsg::Close | ChannelMsg::Failure) => break,
            Some(_) => {}
        }
    }
    if has_succeeded || complaint.is_empty() {
        return Ok(None);
    }
    let said = String::from_utf8_lossy(complaint).split_whitespace().collect::<Vec<_>>().join(" ");
    Err(Error::unreachable(format!(
        "the server says {said:?}; check the URL, and that the key may read this repository"
    )))
}
