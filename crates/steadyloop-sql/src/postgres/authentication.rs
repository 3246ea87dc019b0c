//! Answering the server's request for a password.

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::backend::{AuthenticationSaslBody, Message};
use postgres_protocol::message::frontend;

use super::settings::{Host, Need, Settings};
use super::wire::{Wire, not_postgres, server_error};
use super::{password_file, tls};
use crate::error::Error;

/// Sends the start-up message that waits in `wire`, and returns once the server has let us in.
pub(super) fn authenticate(wire: &mut Wire, settings: &Settings, host: &Host) -> Result<(), Error> {
    let password = || {
        let found = settings.password.clone().or_else(|| password_file::password(settings, host));
        found.ok_or_else(|| Error::permanent("the server wants a password, and none was given"))
    };
    match exchange(wire)? {
        Message::AuthenticationSasl(offer) => {
            scram(wire, &offer, &password()?, settings.channel_binding)?;
        }
        _ if settings.channel_binding == Need::Require => return Err(no_channel_binding()),
        Message::AuthenticationOk => return Ok(()),
        Message::AuthenticationCleartextPassword => {
            frontend::password_message(password()?.as_bytes(), &mut wire.outgoing)?;
        }
        Message::AuthenticationMd5Password(body) => {
            let hash = md5_hash(settings.user.as_bytes(), password()?.as_bytes(), body.salt());
            frontend::password_message(hash.as_bytes(), &mut wire.outgoing)?;
        }
        _ => return Err(Error::permanent("the server's way to authenticate is not supported")),
    }
    match exchange(wire)? {
        Message::AuthenticationOk => Ok(()),
        _ => Err(not_postgres()),
    }
}

fn scram(
    wire: &mut Wire,
    offer: &AuthenticationSaslBody,
    password: &str,
    need: Need,
) -> Result<(), Error> {
    let can_bind = offer.mechanisms().any(|name| Ok(name == SCRAM_SHA_256_PLUS))?;
    let certificate = wire.server_certificate().filter(|_| need != Need::Disable);
    let (mechanism, binding) = match certificate.and_then(tls::channel_binding) {
        Some(hash) if can_bind => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
        _ if need == Need::Require => return Err(no_channel_binding()),
        Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
        None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
    };
    let mut scram = ScramSha256::new(password.as_bytes(), binding);
    frontend::sasl_initial_response(mechanism, scram.message(), &mut wire.outgoing)?;
    let Message::AuthenticationSaslContinue(challenge) = exchange(wire)? else {
        return Err(not_postgres());
    };
    scram.update(challenge.data()).map_err(Error::permanent)?;
    frontend::sasl_response(scram.message(), &mut wire.outgoing)?;
    let Message::AuthenticationSaslFinal(proof) = exchange(wire)? else {
        return Err(not_postgres());
    };
    scram.finish(proof.data()).map_err(Error::permanent)
}

fn exchange(wire: &mut Wire) -> Result<Message, Error> {
    wire.flush()?;
    match wire.receive()? {
        Message::ErrorResponse(body) => Err(server_error(&body)),
        message => Ok(message),
    }
}

fn no_channel_binding() -> Error {
    Error::permanent(
        "`channel_binding=require` needs SCRAM over TLS, which the server did not offer",
    )
}
