//! Secrets that programs use without holding them, and the authority that lets Leash put them in.

use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use sentinel_policy::{Endpoint, Host, HostRule};

pub struct Credential {
    pub host: HostRule,
    pub header: String,
    /// What programs hold instead.
    pub placeholder: String,
    pub value: String,
}

/// The authority is made for one sandbox, which alone trusts it. Its key is never stored.
pub struct Credentials {
    list: Vec<Credential>,
    authority: CertifiedIssuer<'static, KeyPair>,
}

/// Pairs of a text that must not reach the sandbox and what stands in for it.
#[derive(Default)]
pub(crate) struct Masks(Vec<(Vec<u8>, Vec<u8>)>);

impl Credentials {
    pub fn new(list: Vec<Credential>) -> io::Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, "Sentinel, for one run");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let authority =
            KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(parameters, key));
        Ok(Self { list, authority: authority.map_err(io::Error::other)? })
    }

    /// The authority's certificate, as PEM.
    pub fn certificate(&self) -> String {
        self.authority.pem()
    }

    pub(crate) fn bound_to<'a>(
        &'a self,
        endpoint: &'a Endpoint,
    ) -> impl Iterator<Item = &'a Credential> {
        self.list.iter().filter(|credential| credential.host.allows(endpoint))
    }

    pub(crate) fn server(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let name = host.to_string().trim_matches(['[', ']']).to_owned();
        let issued = CertificateParams::new([name]).and_then(|mut parameters| {
            parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            parameters.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            Ok((parameters.signed_by(&key, &self.authority)?, key))
        });
        let (certificate, key) = issued.map_err(io::Error::other)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|it| {
                it.with_no_client_auth().with_single_cert(
                    vec![certificate.into()],
                    PrivateKeyDer::Pkcs8(key.serialize_der().into()),
                )
            });
        config.map(Arc::new).map_err(io::Error::other)
    }
}

impl Credential {
    /// `header` with the real value in it. git and package managers send theirs as a Basic login.
    pub(crate) fn put_into(&self, header: &str, masks: &mut Masks) -> String {
        let encoded = header.strip_prefix("Basic ");
        let login = encoded.and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
        match encoded.zip(login.filter(|it| it.contains(&self.placeholder))) {
            Some((encoded, login)) => {
                let real = BASE64_STANDARD.encode(login.replace(&self.placeholder, &self.value));
                masks.add(&real, encoded);
                format!("Basic {real}")
            }
            None => header.replace(&self.placeholder, &self.value),
        }
    }
}

impl Masks {
    pub(crate) fn add(&mut self, secret: &str, stand_in: &str) {
        self.0.push((secret.into(), stand_in.into()));
    }

    /// Takes from `held` all that can be passed on. Unless `is_last`, what may begin a secret stays.
    pub(crate) fn release(&self, held: &mut Vec<u8>, is_last: bool) -> Vec<u8> {
        for (secret, stand_in) in &self.0 {
            let places: Vec<_> = memchr::memmem::find_iter(held, secret).collect();
            for at in places.into_iter().rev() {
                held.splice(at..at + secret.len(), stand_in.iter().copied());
            }
        }
        let begun = |(secret, _): &(Vec<u8>, _)| {
            (1..secret.len()).rfind(|length| held.ends_with(secret.split_at(*length).0))
        };
        let kept = self.0.iter().filter(|_| !is_last).filter_map(begun).max().unwrap_or(0);
        held.drain(..held.len() - kept).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_a_reply_is_cut() {
        let mut masks = Masks::default();
        masks.add("s3cs3cret", "X");
        let reply = b"a s3cs3cs3cret b s3cs3cret s3c";
        for size in 1..reply.len() {
            let (mut held, mut passed) = (Vec::new(), Vec::new());
            for piece in reply.chunks(size) {
                held.extend(piece);
                passed.extend(masks.release(&mut held, false));
            }
            passed.extend(masks.release(&mut held, true));
            assert_eq!(passed, b"a s3cX b X s3c");
        }
    }
}
