//! The wire side of the DNS stub.

use std::net::{Ipv4Addr, UdpSocket};

use sentinel_policy::Host;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

const TTL_SECONDS: u32 = 3600;

pub(crate) enum Answer {
    Address(Ipv4Addr),
    NoSuchName,
    Failure,
}

/// Answers one waiting question. What cannot be read gets no reply.
pub(crate) fn serve_one(socket: &UdpSocket, look_up: impl FnOnce(Host) -> Answer) {
    let mut query = [0; 1500];
    if let Ok((length, asker)) = socket.recv_from(&mut query)
        && let Some(reply) = reply(query.split_at(length).0, look_up)
    {
        let _ = socket.send_to(&reply, asker);
    }
}

fn reply(query: &[u8], look_up: impl FnOnce(Host) -> Answer) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let answer = match question.qname.to_string().parse() {
        // A reverse look-up is no attempt to reach anything, so it is not reported as one.
        Ok(Host::Name(name)) if !name.ends_with(".arpa") => look_up(Host::Name(name)),
        _ => Answer::NoSuchName,
    };
    match answer {
        Answer::Address(address) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            let record = RData::A(address.into());
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                TTL_SECONDS,
                record,
            ));
        }
        Answer::Address(_) => {}
        Answer::NoSuchName => *reply.rcode_mut() = RCODE::NameError,
        Answer::Failure => *reply.rcode_mut() = RCODE::ServerFailure,
    }
    reply.build_bytes_vec().ok()
}
