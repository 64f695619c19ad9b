//! An agent with a target of its own, which keeps Sheaf's ordering, retries and status.
//!
//!     cargo run --example target
//!
//! It runs the Consumers that have `agent: example` and `target: {command: {name: motd}}`.

use sheaf::{
    agent::{Agent, Run, Target, TargetError},
    client::Client,
};

/// Shows the artifact's `motd.txt`, with each `{key}` replaced by its value.
struct MessageOfTheDay;

#[async_trait::async_trait]
impl Target for MessageOfTheDay {
    async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        let path = run.directory().await?.join("motd.txt");
        let mut message =
            tokio::fs::read_to_string(path).await.map_err(|error| format!("cannot read motd.txt: {error}"))?;
        for (key, value) in run.values() {
            message = message.replace(&format!("{{{key}}}"), value);
        }
        run.print(message);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::from_env()?;
    let agent = Agent::new(client, std::env::temp_dir().join("sheaf-example-agent"))
        .name("example")
        .target("motd", MessageOfTheDay);
    Ok(agent.run(async { drop(tokio::signal::ctrl_c().await) }).await?)
}
