//! The pod's end of a stream, which speaks the kubelet's protocol for a script.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use steadyloop_kube::streams::channel::{CLOSE, Messages, Received, STATUS, STDERR, STDIN, STDOUT};
use steadyloop_sim::{Call, Injected, Sim};

use super::{PodAnswer, PodCall, Script};

pub(super) struct Scripted {
    sim: Sim,
    script: Arc<Script>,
    /// As the timeline shows it.
    description: String,
    call: PodCall,
    exchange: Mutex<Exchange>,
}

#[derive(Default)]
struct Exchange {
    input: Vec<u8>,
    has_run: bool,
    output: VecDeque<Vec<u8>>,
    /// Comes after the output.
    fault: Option<Injected>,
}

impl Scripted {
    pub(super) fn open(
        sim: &Sim,
        script: Arc<Script>,
        subresource: &str,
        call: PodCall,
        has_stdin: bool,
    ) -> Self {
        let mut exchange = Exchange::default();
        let detail: String = match call.port {
            0 => call.command.join(" "),
            port => {
                exchange
                    .output
                    .extend([STDIN, STDOUT].map(|channel| message(channel, &port.to_le_bytes())));
                port.to_string()
            }
        };
        let description =
            format!("create pods/{subresource} {} {detail}", call.pod).trim_end().to_owned();
        let stream =
            Self { sim: sim.clone(), script, description, call, exchange: Mutex::new(exchange) };
        // A command runs whether or not anybody reads its output.
        if !has_stdin && !stream.is_port() {
            stream.run_if_due();
        }
        stream
    }

    fn is_port(&self) -> bool {
        self.call.port != 0
    }

    /// No lock is held during the script, which may sleep and so let other controllers run.
    fn run_if_due(&self) {
        let input: Vec<u8> = {
            let mut exchange = self.exchange.lock();
            let has_next_turn =
                self.is_port() && !exchange.input.is_empty() && exchange.fault.is_none();
            if std::mem::replace(&mut exchange.has_run, true) && !has_next_turn {
                return;
            }
            std::mem::take(&mut exchange.input)
        };
        let mut messages: Vec<Vec<u8>> = Vec::new();
        let outcome = self.sim.call(Call::write(&self.description), |marked| {
            let answer: PodAnswer = (self.script)(&PodCall { input, ..self.call.clone() });
            if answer.changed_nothing {
                marked.changed_nothing();
            }
            messages = self.messages_for(answer);
        });
        if outcome.is_err() {
            messages.truncate(1);
            messages.iter_mut().for_each(|first| first.truncate(first.len().div_ceil(2)));
        }
        let mut exchange = self.exchange.lock();
        exchange.output.extend(messages);
        exchange.fault = outcome.err();
    }

    /// The first is the output.
    fn messages_for(&self, answer: PodAnswer) -> Vec<Vec<u8>> {
        if self.is_port() {
            let failure: &[u8] = answer.failure.as_deref().unwrap_or_default().as_bytes();
            return vec![message(STDIN, &answer.output), message(STDOUT, failure)];
        }
        let status = match (answer.failure, answer.code) {
            (Some(why), _) => {
                json!({ "status": "Failure", "code": 500, "reason": "InternalError", "message": why })
            }
            (None, 0) => json!({ "status": "Success" }),
            (None, code) => {
                let causes = json!([{ "reason": "ExitCode", "message": code.to_string() }]);
                json!({ "status": "Failure", "reason": "NonZeroExitCode", "details": { "causes": causes } })
            }
        };
        vec![
            message(STDOUT, &answer.output),
            message(STDERR, &answer.stderr),
            message(STATUS, status.to_string().as_bytes()),
        ]
    }
}

fn message(channel: u8, bytes: &[u8]) -> Vec<u8> {
    [&[channel], bytes].concat()
}

impl Messages for Scripted {
    fn queue(&self, message: &[u8]) -> io::Result<()> {
        match message {
            [STDIN, bytes @ ..] => self.exchange.lock().input.extend(bytes),
            [CLOSE, STDIN] => self.run_if_due(),
            _ => {}
        }
        Ok(())
    }

    fn is_drained(&self) -> bool {
        true
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn receive(&self, until_drained: bool) -> io::Result<Received> {
        if until_drained {
            return Ok(Received::Drained);
        }
        if self.exchange.lock().output.is_empty() {
            self.run_if_due();
        }
        self.call.context.stop().check().map_err(io::Error::other)?;
        let mut exchange = self.exchange.lock();
        match (exchange.output.pop_front(), exchange.fault) {
            (Some(message), _) => Ok(Received::Message(message)),
            (None, Some(fault)) => Err(fault.into()),
            (None, None) => Ok(Received::Closed),
        }
    }
}
