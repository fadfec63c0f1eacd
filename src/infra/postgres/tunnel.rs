//! TLS to a Postgres whose authority is the only one to be trusted. sqlx would trust the system's too, and takes
//! no TLS settings of ours, so it talks plainly to a socket of this process, from where we go on with TLS.

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::sync::Arc;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    crypto,
};

use super::DEADLINE;
use crate::infra::{supervisor, unique_name};

/// Its length, and the number by which a client asks for TLS.
const SSL_REQUEST: [u32; 2] = [8, 80_877_103];

pub(super) struct Tunnels {
    tls: TlsConnector,
    /// The folder of each one's socket.
    open: Mutex<HashMap<FarEnd, String>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct FarEnd {
    name: String,
    address: String,
    port: u16,
}

impl Tunnels {
    /// `own` is the files of the client's certificate and key.
    pub fn new(
        root: &str,
        checks_name: bool,
        own: Option<(&String, &String)>,
    ) -> anyhow::Result<Self> {
        let (mut roots, provider) =
            (RootCertStore::empty(), Arc::new(crypto::aws_lc_rs::default_provider()));
        for certificate in CertificateDer::pem_file_iter(root)? {
            roots.add(certificate?)?;
        }
        let checker =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = match checks_name {
            true => config.with_webpki_verifier(checker),
            false => {
                config.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(checker)))
            }
        };
        let config = match own {
            Some((chain, key)) => {
                let chain = CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?;
                config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key)?)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Self { tls: Arc::new(config).into(), open: Mutex::default() })
    }

    /// The same server, through its tunnel. It is tried first, since the tunnel could not tell sqlx why it fails.
    pub async fn to(&self, server: &PgConnectOptions) -> sqlx::Result<PgConnectOptions> {
        // As for libpq, a local socket has no TLS.
        if server.get_socket().is_some() || server.get_host().starts_with('/') {
            return Ok(server.clone());
        }
        let (name, url) =
            (server.get_host().trim_matches(['[', ']']).to_owned(), server.to_url_lossy());
        let address = url.query_pairs().find(|(parameter, _)| parameter == "hostaddr");
        let address = address.map_or(name.clone(), |(_, address)| address.into());
        let end = FarEnd { name, address, port: server.get_port() };
        connect(&self.tls, &end).await?.shutdown().await?;
        let folder = match self.open.lock().await.entry(end.clone()) {
            Entry::Occupied(open) => open.get().clone(),
            Entry::Vacant(new) => {
                // With a NUL first it is no file, so it needs no writable folder and leaves nothing behind.
                let folder = format!("\0seckill-{}", unique_name());
                let listener = UnixListener::bind(format!("{folder}/.s.PGSQL.{}", end.port))?;
                supervisor::spawn("tunnel", listen(listener, self.tls.clone(), end));
                new.insert(folder).clone()
            }
        };
        Ok(server.clone().socket(folder).ssl_mode(PgSslMode::Disable))
    }
}

async fn listen(listener: UnixListener, tls: TlsConnector, end: FarEnd) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(carry(client, tls.clone(), end.clone()))),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

async fn carry(mut client: UnixStream, tls: TlsConnector, end: FarEnd) -> io::Result<()> {
    // Any other process would borrow our certificate.
    if client.peer_cred()?.pid() != i32::try_from(std::process::id()).ok() {
        return Ok(());
    }
    let server = tokio::time::timeout(DEADLINE, connect(&tls, &end)).await??;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), tokio::io::split(server));
    // Either end closes both, or a server that hangs would keep its connections for ever.
    tokio::select! {
        sent = tokio::io::copy(&mut from_client, &mut to_server) => sent.map(drop),
        received = tokio::io::copy(&mut from_server, &mut to_client) => received.map(drop),
    }
}

async fn connect(tls: &TlsConnector, end: &FarEnd) -> io::Result<TlsStream<TcpStream>> {
    let refusal = |why: &str| io::Error::new(io::ErrorKind::InvalidData, why);
    let name = ServerName::try_from(end.name.clone())
        .map_err(|_| refusal("no certificate can have this host's name"))?;
    let mut server = TcpStream::connect((end.address.as_str(), end.port)).await?;
    server.set_nodelay(true)?;
    server.write_all(SSL_REQUEST.map(u32::to_be_bytes).as_flattened()).await?;
    match server.read_u8().await? {
        b'S' => tls.connect(name, server).await,
        b'N' => Err(refusal(
            "the server has no TLS, and so no certificate to check against sslrootcert",
        )),
        _ => Err(io::Error::other("the server cannot take a connection now")),
    }
}

/// `sslmode=verify-ca`. The name is checked last, so an error about it means that all else is right.
#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.0.verify_server_cert(own, chain, name, ocsp, now) {
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, by, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, by, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
