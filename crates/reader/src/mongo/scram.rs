//! Logging in to MongoDB, by RFC 5802.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::prelude::{BASE64_STANDARD, Engine};
use bson::spec::BinarySubtype;
use bson::{Binary, Document, doc};
use md5::{Digest, Md5};
use sentinel_datasource::{Database, SourceError};

use super::Session;
use crate::Answer;
use crate::wire::lost;

/// Fewer would help a false server to guess the password.
const MIN_ITERATIONS: u32 = 4096;

pub(super) fn log_in(session: &mut Session<'_>) -> Answer {
    let Database { user, password, login_database, .. } = session.database;
    let hello = doc! {"isMaster": 1, "saslSupportedMechs": format!("{login_database}.{user}")};
    let hello = session.run("admin", hello)?;
    let is_old =
        hello.get_array("saslSupportedMechs").is_ok_and(|it| *it == ["SCRAM-SHA-1".into()]);
    let (mechanism, stretch, signature, password) = if is_old {
        let password = hex::encode(Md5::digest(format!("{user}:mongo:{password}")));
        ("SCRAM-SHA-1", pbkdf2::PBKDF2_HMAC_SHA1, hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, password)
    } else {
        let password = stringprep::saslprep(password).map_err(|_| {
            SourceError::new("the password holds a character that MongoDB forbids", "change it")
        })?;
        ("SCRAM-SHA-256", pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256, password.into())
    };
    let sign = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(signature, key), text.as_bytes()).as_ref().to_vec()
    };

    let mut nonce = [0; 24];
    rand::fill(&mut nonce).map_err(lost)?;
    let nonce = BASE64_STANDARD.encode(nonce);
    let first = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
    let start = doc! {
        "saslStart": 1,
        "mechanism": mechanism,
        "payload": binary(format!("n,,{first}")),
        "options": {"skipEmptyExchange": true},
    };
    let started = session.run(login_database, start)?;
    let challenge = payload(&started)?;
    let field = |name| challenge.split(',').find_map(|it: &str| it.strip_prefix(name));
    let (Some(nonce), Some(salt), Some(iterations)) = (
        field("r=").filter(|it| it.starts_with(&nonce)),
        field("s=").and_then(|it| BASE64_STANDARD.decode(it).ok()),
        field("i=")
            .and_then(|it| it.parse().ok())
            .filter(|it: &NonZeroU32| it.get() >= MIN_ITERATIONS),
    ) else {
        return Err(lost("the server's challenge is malformed"));
    };

    let mut salted = vec![0; signature.digest_algorithm().output_len()];
    pbkdf2::derive(stretch, iterations, &salt, password.as_bytes(), &mut salted);
    let (key, last) = (sign(&salted, "Client Key"), format!("c=biws,r={nonce}"));
    let exchange = format!("{first},{challenge},{last}");
    let signed = sign(digest::digest(signature.digest_algorithm(), &key).as_ref(), &exchange);
    let proof: Vec<_> = key.iter().zip(signed).map(|(key, signed)| key ^ signed).collect();
    let reply = doc! {
        "saslContinue": 1,
        "conversationId": started.get_i32("conversationId").map_err(lost)?,
        "payload": binary(format!("{last},p={}", BASE64_STANDARD.encode(proof))),
    };
    let expected = BASE64_STANDARD.encode(sign(&sign(&salted, "Server Key"), &exchange));
    if payload(&session.run(login_database, reply)?)? != format!("v={expected}") {
        return Err(lost("the server does not know the password"));
    }
    Ok(())
}

fn binary(text: String) -> Binary {
    Binary { subtype: BinarySubtype::Generic, bytes: text.into() }
}

fn payload(reply: &Document) -> Answer<&str> {
    str::from_utf8(reply.get_binary_generic("payload").map_err(lost)?).map_err(lost)
}
