//! `starling.toml`, `init`, and all that is found wrong before any money is spent.

use anyhow::Result;
use starling_lab::{
    model::{Conversation, ScriptedModel, Step},
    rig::Rig,
};

use crate::{GUESTS_ONLY, STARLING, support::*};

async fn complaint(rig: &Rig, settings: &str, arguments: &[&str]) -> Result<String> {
    rig.repo.write(&[("starling.toml", settings)])?;
    let said = rig.attempt(&[&["run", "--detach"], arguments].concat()).await?.complaint()?;
    assert_eq!(std::fs::read_dir(rig.state().join("runs")).into_iter().flatten().count(), 0, "{said}");
    Ok(said)
}

#[tokio::test]
async fn a_bad_setting_is_named_with_the_next_step() -> Result<()> {
    let prompts = [("a/worker.md", "{% if"), ("b/wroker.md", ""), ("c/worker.md", "{{ name | uper }}")];
    let rig = Rig::with(STARLING, &prompts).await?;
    for (setting, parts) in [
        ("check.comand = 'x'", ["line 3", "Did you mean `command`?"]),
        ("budget.time = 90", ["line 3", "duration"]),
        ("budget.tokens = 'lots'", ["line 3", "such as 500k"]),
        ("budget.tokens = 0", ["budget of nothing", "Hint"]),
        ("check.report = 'junit.xml'", ["needs a command", "check.command"]),
        ("check.runners = 0", ["check.runners", "Hint"]),
        ("queue.protected = ['[a']", ["[a", ".gitignore"]),
        ("sandbox.network = 'closed'", ["line 3", "\"offline\""]),
        ("sandbox.network = ['https://example.com']", ["sandbox.network", "https://example.com"]),
        ("sandbox.memory = 8", ["in bytes", "8G"]),
        ("goal_file = 'goal.md'", ["Both `goal` and `goal_file`", "Keep one"]),
        ("workspace.copy = ['.env']", ["Cannot copy .env", "Hint"]),
        ("workspace.copy = ['../home']", ["not inside the working tree", "Hint"]),
        ("workspace.copy = ['a']", ["in git already", "only ignored files"]),
        ("prompts = 'a'", ["worker.md", "syntax"]),
        ("prompts = 'b'", ["no prompt wroker.md", "Did you mean worker.md?"]),
        ("prompts = 'c'", ["worker.md", "uper"]),
    ] {
        has(&complaint(&rig, &format!("goal = 'Go.'\n{GUESTS_ONLY}{setting}"), &[]).await?, &parts);
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_goal_key_or_program_is_named_with_the_next_step() -> Result<()> {
    let rig = owner().await?;
    let builtin = "team.agent = 'builtin'\nteam.model = 'claude-x'";
    for (settings, arguments, parts) in [
        (GUESTS_ONLY, &[][..], ["There is no goal.", "starling run"]),
        (GUESTS_ONLY, &["Go.", "--from", "nowhere"], ["no branch or commit nowhere", "git branch"]),
        (GUESTS_ONLY, &["Go.", "--budget", "25"], ["tokens as 20M", "25usd"]),
        (GUESTS_ONLY, &["Go.", "--config", "gone.toml"], ["Cannot read", "gone.toml"]),
        ("", &["Go.", "--agent", "cluade"], ["no agent \"cluade\"", "Did you mean claude?"]),
        ("", &["Go.", "--agent", "builtin"], ["no model of its own", "--model"]),
        (builtin, &["Go."], ["ANTHROPIC_API_KEY is not set", "export"]),
        (builtin, &["Go.", "--budget", "5usd"], ["price", "[prices.\"claude-x\"]"]),
        ("agents.mine.acp = ['no-such-agent']", &["Go."], ["needs the program no-such-agent", "Install"]),
        ("agents.mine.command = ['./turn.sh']", &["Go."], ["./turn.sh, which is not in the commit", "Commit it"]),
        ("agents.sh.command = ['sh']", &["Go.", "--workers", "99999"], ["99999 workers", "limit"]),
    ] {
        has(&complaint(&rig, settings, arguments).await?, &parts);
    }
    Ok(())
}

#[tokio::test]
async fn a_repository_that_cannot_be_used_is_refused() -> Result<()> {
    let rig = Rig::empty(STARLING)?;
    let refusal = async || complaint(&rig, GUESTS_ONLY, &["Go."]).await;
    rig.repo.write(&[("notes", "")])?;
    has(&refusal().await?, &["not in a git repository", "git init"]);
    rig.repo.git(&["init"]).await?;
    rig.repo.commit("Large files", &[("art/.gitattributes", "*.bin filter=lfs\n")]).await?;
    has(&refusal().await?, &["art/.gitattributes uses Git LFS"]);
    rig.repo.commit("A submodule", &[(".gitmodules", "[submodule \"lib\"]\npath = lib\n")]).await?;
    has(&refusal().await?, &["lib is a submodule"]);
    rig.repo.write(&[(".git/shallow", &format!("{}\n", rig.repo.git(&["rev-parse", "HEAD"]).await?))])?;
    has(&refusal().await?, &["shallow clone", "--unshallow"]);
    Ok(())
}

#[tokio::test]
async fn a_setup_or_check_that_cannot_work_is_found_before_any_model_call() -> Result<()> {
    let mut rig = owner().await?;
    let model = ScriptedModel::start(|_: &Conversation| Step::Say("Hello.".into())).await?;
    let team = on_model(&mut rig, &model, 2);
    let setup = "workspace.setup = 'echo no network; false'\n";
    for (settings, parts) in [
        (format!("{setup}check.command = 'true'"), ["set-up command failed", "no network"]),
        (setup.to_owned(), ["set-up command failed", "no network"]),
        ("check.command = 'true'\ncheck.report = 'out.xml'".into(), ["No report at out.xml", "Nothing was spent"]),
        ("check.command = 'sleep 600'\ncheck.timeout = '1s'".into(), ["still running after 1s", "Nothing was spent"]),
    ] {
        has(&complaint(&rig, &format!("{team}{settings}"), &["Go."]).await?, &parts);
    }
    assert_eq!(model.requests(), 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_goal_and_the_prompts_come_from_files_saved_on_any_system() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.repo.write(&[
        ("starling.toml", &format!("\u{feff}goal_file = 'goal.md'\r\nprompts = 'words'\r\n{settings}")),
        ("goal.md", "\u{feff}Écris un lexer.\r\n\r\n{{ Then }} rest.\r\n"),
        ("words/worker.md", "\u{feff}You are {{ name }},\r\nand brief."),
    ])?;
    assert!(!rig.attempt(&["run", "--detach"]).await?.stderr.contains("uncommitted"));
    let first = w1.asked().await?;
    assert_eq!(first.system, "You are w1,\nand brief.");
    has(&first.news(), &["goal:\n> Écris un lexer.\n> \n> {{ Then }} rest.\nmain is"]);
    Ok(())
}

#[tokio::test]
async fn init_proposes_settings_that_run_and_overwrites_none() -> Result<()> {
    let rig = Rig::with(STARLING, &[("package-lock.json", "{}"), (".gitignore", ".env")]).await?;
    rig.repo.write(&[(".env", "")])?;
    let proposed = rig.starling(&["init"]).await?;
    has(&proposed, &["setup = \"npm ci\"", "copy = [\".env\"]", "command = \"npm test\"", "\"package-lock.json\" = "]);
    has(&rig.attempt(&["init"]).await?.complaint()?, &["Edit the one that is there"]);

    let rig = owner().await?;
    rig.starling(&["init"]).await?;
    has(&rig.starling(&["run", "Go.", "--workers", "0", "--detach"]).await?, &["guests only", "2h, 50M tokens"]);
    Ok(())
}

#[tokio::test]
async fn promise_8_a_relative_grant_starts_at_the_settings_file() -> Result<()> {
    let rig = owner().await?;
    let shared = rig.dir().join("shared");
    std::fs::create_dir(&shared)?;
    let check = format!("check.command = 'touch {}/checked'", shared.display());
    rig.start(&format!("{GUESTS_ONLY}sandbox.write = ['shared']\n{check}"), &[]).await?;
    appears(&shared.join("checked")).await
}

#[tokio::test]
async fn promise_9_starting_sends_the_whole_history_and_writes_nothing_to_the_repository() -> Result<()> {
    let rig = owner().await?;
    rig.repo.commit("Second", &[("big", &format!("{:?}", (0..300_000).collect::<Vec<_>>()))]).await?;
    rig.repo.git(&["config", "pack.packSizeLimit", "1m"]).await?;
    rig.repo.write(&[(".git/info/grafts", &format!("{}\n", rig.repo.git(&["rev-parse", "HEAD"]).await?))])?;
    rig.start(GUESTS_ONLY, &[]).await?;
    assert_eq!(std::fs::read_dir(rig.repo.path.join(".git/objects/pack"))?.count(), 0);
    assert_eq!(rig.guest("ann").await?.clone.git(&["log", "--format=%s"]).await?, "Second\nStart");
    Ok(())
}
