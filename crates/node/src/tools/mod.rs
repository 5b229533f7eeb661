//! What each tool does. MCP, HTTP, the command line and the built-in loop all arrive here.

mod board;
mod changes;
mod context;
mod submit;
mod talk;

use std::sync::Arc;

pub(crate) use changes::state_of;
use minijinja::{context, value::Serde};
use serde_json::{Value, json};
use starling_agents::ToolSpec;
use starling_api::{
    Answer,
    tools::{self, Call, WAIT_SECONDS_MAX},
};
use starling_core::*;

use crate::{
    Node, Pass, Result,
    inbox::{Ask, Told},
    replica::View,
    trace,
};

const PAGE_DEFAULT: u32 = 20;
const PAGE_MAX: u32 = 1_000;
const WAIT_SECONDS_DEFAULT: u32 = 30;

/// One call of a tool.
struct Turn<'a> {
    node: &'a Arc<Node>,
    pass: &'a Pass,
    request: RequestId,
}

impl Node {
    /// The tools as this member's model is shown them: only those of its role.
    pub fn tools(&self, pass: &Pass) -> Result<Arc<[ToolSpec]>> {
        let all = self.site(&pass.run)?.words.tools();
        self.view(&pass.run, |view| match view.run.role_of(&pass.caller.name) {
            Some(role) => all.iter().filter(|tool| role.has_tool(&tool.name)).cloned().collect(),
            None => all.clone(),
        })
    }

    /// Calls a tool. With the same `key` and arguments, a second call has no second effect.
    pub async fn call(
        self: &Arc<Self>,
        pass: &Pass,
        name: &str,
        arguments: Value,
        key: Option<&str>,
    ) -> Result<Answer> {
        let key = key.filter(|_| !starling_faults::planted("bug-no-key"));
        let request =
            key.map_or_else(|| RequestId(rand::random()), |key| pass.request_id(key, &format!("{name} {arguments}")));
        let call = parse(name, arguments)?;
        self.view(&pass.run, |view| view.run.require_tool(&pass.caller.name, name))??;
        if let Some(desk) = self.site(&pass.run)?.desks.lock().get(&pass.caller.name) {
            desk.alive();
        }
        let span = tracing::debug_span!("call", trace = %trace::label(request), run = %pass.run, by = %pass.caller.name, tool = name);
        let answer = Box::pin(async {
            let result = Turn { node: self, pass, request }.carry_out(call).await?;
            let inbox = self.collect(pass, request).await;
            // The call has taken effect, so only a caller that can safely try again is told to.
            Ok(Answer { result, inbox: if key.is_some() { inbox? } else { inbox.unwrap_or_default() } })
        });
        let began = std::time::Instant::now();
        let answer = trace::follow(request, span, answer).await;
        self.calls.observe(name, began.elapsed(), answer.is_err());
        answer
    }

    /// Calls a tool for the dashboard, and leaves the owner's inbox to the command line.
    pub async fn call_as_owner(
        self: &Arc<Self>,
        run: &str,
        name: &str,
        arguments: Value,
        key: Option<&str>,
    ) -> Result<Value> {
        let pass = &Pass::owner(run);
        let request =
            key.map_or_else(|| RequestId(rand::random()), |key| pass.request_id(key, &format!("{name} {arguments}")));
        Box::pin(Turn { node: self, pass, request }.carry_out(parse(name, arguments)?)).await
    }

    /// An answer as compact text.
    pub fn render(&self, pass: &Pass, tool: &str, answer: &Answer) -> Result<String> {
        let result = self.site(&pass.run)?.words.say(&format!("results/{tool}"), &answer.result);
        Ok(join(result, self.render_news(pass, &answer.inbox)?))
    }

    /// Calls a tool for a model. An error, too, is text and carries the inbox.
    pub async fn call_for_model(self: &Arc<Self>, pass: &Pass, name: &str, arguments: Value) -> Result<String, String> {
        match self.call(pass, name, arguments, None).await.and_then(|answer| self.render(pass, name, &answer)) {
            Ok(text) => Ok(text),
            Err(refusal) => {
                let said =
                    format!("Error: {}\nHint: {}", text::one_line(&refusal.message), text::one_line(&refusal.hint));
                Err(join(said, self.news(pass).await.unwrap_or_default()))
            }
        }
    }

    /// The caller's inbox as text, for the result of a tool that is not Starling's. Empty if there is no news.
    pub async fn news(&self, pass: &Pass) -> Result<String> {
        self.catch_up_with(pass).await?;
        self.render_news(pass, &self.collect(pass, RequestId(rand::random())).await?)
    }

    fn render_news(&self, pass: &Pass, inbox: &[starling_api::InboxItem]) -> Result<String> {
        let site = self.site(&pass.run)?;
        let desk = site.desks.lock().get(&pass.caller.name).cloned();
        let brief_due = desk.is_some_and(|desk| std::mem::take(&mut desk.signs.lock().brief_due));
        let brief = if brief_due { self.brief(pass)? } else { String::new() };
        // Starling's own notices are made of quoted parts already.
        let line = |item: &starling_api::InboxItem| match item.id.starts_with('e') {
            true => {
                context!(text => minijinja::Value::from_safe_string(item.text.clone()), ..minijinja::Value::from(Serde(item)))
            }
            false => minijinja::Value::from(Serde(item)),
        };
        let inbox: Vec<_> = inbox.iter().map(line).collect();
        Ok(if inbox.is_empty() { brief } else { join(brief, site.words.say("results/inbox", context!(inbox))) })
    }

    /// The goal and the caller's claims and changes, for an agent that does not remember them.
    pub(crate) fn brief(&self, pass: &Pass) -> Result<String> {
        let site = self.site(&pass.run)?;
        let facts = self.view(&pass.run, |view| context::overview(view, &site, &pass.caller.name))?;
        Ok(site.words.say("results/context", facts))
    }
}

fn join(first: String, second: String) -> String {
    if first.is_empty() || second.is_empty() { first + &second } else { format!("{first}\n\n{second}") }
}

fn parse(name: &str, arguments: Value) -> Result<Call> {
    let parsed = Call::parse(name, arguments).ok_or_else(|| {
        let hint = match text::nearest(name, tools::NAMES.iter().copied()) {
            Some(near) => format!("Did you mean {near}?"),
            None => format!("The tools are {}.", tools::NAMES.join(", ")),
        };
        Code::NotFound.because(format!("There is no tool {:?}.", text::clip(name, 60)), hint)
    })?;
    parsed.map_err(|error| {
        let schema = tools::schema(name).unwrap_or_default();
        let names: Vec<&str> =
            schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
        let message = format!("The arguments of {name} are wrong: {}.", text::clip(&error.to_string(), 300));
        Code::Invalid.because(message, format!("{name} takes a JSON object with {}.", names.join(", ")))
    })
}

fn page(limit: Option<u32>) -> usize {
    limit.unwrap_or(PAGE_DEFAULT).min(PAGE_MAX) as usize
}

fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Code::Invalid.because(format!("This needs `{name}`."), format!("Call again with `{name}`.")))
}

impl Turn<'_> {
    async fn carry_out(&self, call: Call) -> Result<Value> {
        match call {
            Call::Context(call) => self.context(call).await,
            Call::BoardWrite(call) => self.board_write(call).await,
            Call::BoardRead(tools::BoardRead { types, limit, before }) => {
                self.board_grep(tools::BoardGrep { query: None, author: None, types, limit, before }).await
            }
            Call::BoardGrep(call) => self.board_grep(call).await,
            Call::BoardUnfold(call) => self.board_unfold(call).await,
            Call::Claim(call) => self.claim(call).await,
            Call::Release(call) => self.release(call).await,
            Call::Send(call) => self.send(call).await,
            Call::Messages(call) => self.messages(call).await,
            Call::Issue(call) => self.issue(call).await,
            Call::Submit(call) => self.submit(call).await,
            Call::Change(call) => self.change(call).await,
            Call::Review(call) => self.review(call).await,
            Call::Wait(call) => self.wait(call).await,
            Call::Done(call) => self.done(call).await,
        }
    }

    fn me(&self) -> &Name {
        &self.pass.caller.name
    }

    async fn act(&self, act: Act) -> Result<Reply> {
        self.act_as(act, self.request).await
    }

    async fn act_as(&self, act: Act, request: RequestId) -> Result<Reply> {
        let op = RunOp::Act { by: self.pass.caller.clone(), act };
        self.node.write(Op::Run { run: self.pass.run.clone(), op }, Some(request)).await
    }

    fn view<T>(&self, read: impl FnOnce(View) -> Result<T>) -> Result<T> {
        self.node.view(&self.pass.run, read)?
    }

    /// Reads the caller's own writes, wherever they were made.
    async fn read<T>(&self, read: impl FnOnce(View) -> Result<T>) -> Result<T> {
        self.node.catch_up_with(self.pass).await?;
        self.view(read)
    }

    async fn ask_inbox(&self, ask: Ask) -> Result<Told> {
        self.node.ask_or_adopt(self.pass, ask, Ask::Look(Some(self.request))).await
    }

    async fn wait(&self, call: tools::Wait) -> Result<Value> {
        let seconds = call.seconds.unwrap_or(WAIT_SECONDS_DEFAULT);
        if seconds > WAIT_SECONDS_MAX {
            let message = format!("`wait` lasts at most {WAIT_SECONDS_MAX} seconds.");
            return Err(
                Code::Invalid.because(message, "For longer, end your turn: you are woken when something comes.")
            );
        }
        self.read(|view| view.run.phase.require_live()).await?;
        let told = self.ask_inbox(Ask::Await(Some(self.request), u64::from(seconds) * 1_000)).await?;
        Ok(json!({ "woken": told.has_news }))
    }

    async fn done(&self, call: tools::Done) -> Result<Value> {
        let read = self.ask_inbox(Ask::Look(Some(self.request))).await?.sent;
        let reply = self.act(Act::Done { reason: call.reason.unwrap_or_default(), read }).await?;
        Ok(json!({ "parked": reply == Reply::Parked(true) }))
    }
}

/// The ledger's answer to a command is of a known kind.
fn unexpected(reply: Reply) -> Refusal {
    crate::internal(format!("unexpected reply {reply:?}"))
}
