//! What a process checks before it uses a database, and what the first one records there.

use super::{
    Error, Keys,
    database::{Connection, Value},
};
use crate::{
    model::{Ability, Kind},
    support::hash::random_id,
};

/// The stored value, which is `value` if there was none.
async fn get_or_insert(connection: &mut Connection, name: &str, value: &str) -> Result<String, Error> {
    let insert = "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO NOTHING";
    connection.execute(insert, &[Value::Text(name), Value::Text(value)]).await?;
    let stored = connection.fetch("SELECT value FROM settings WHERE name = $1", &[Value::Text(name)]).await?.pop();
    Ok(stored.map_or_else(|| value.to_owned(), |(stored,)| stored))
}

/// Tells this database, and what is restored from it, from all others.
pub async fn identity(connection: &mut Connection) -> Result<String, Error> {
    get_or_insert(connection, "identity", &random_id()).await
}

/// Servers that take their objects from different places would delete each other's.
pub async fn check_scope(connection: &mut Connection, scope: &str) -> Result<(), Error> {
    match get_or_insert(connection, "scope", scope).await? {
        stored if stored == scope => Ok(()),
        stored => Err(Error(format!(
            "it holds {stored}, but this server is for {scope}; give each its own database, or see Shards in the manual"
        ))),
    }
}

pub async fn has_bucket(connection: &mut Connection) -> Result<bool, Error> {
    Ok(!connection.fetch::<(String,)>("SELECT value FROM settings WHERE name = 'bucket'", &[]).await?.is_empty())
}

pub async fn record_bucket(connection: &mut Connection) -> Result<(), Error> {
    get_or_insert(connection, "bucket", "").await.map(drop)
}

/// Refuses a replica that could not read the Secrets that the others are going to write.
pub async fn check_key(connection: &mut Connection, keys: &Keys) -> Result<(), Error> {
    const NAME: &str = "key";
    let sealed = keys.seal(NAME, "")?;
    if keys.open(NAME, &get_or_insert(connection, NAME, &sealed).await?)?.is_stale {
        let values = [Value::Text(NAME), Value::Text(&sealed)];
        connection.execute("UPDATE settings SET value = $2 WHERE name = $1", &values).await?;
    }
    Ok(())
}

/// Brings every Secret under the first key, after which the others can go.
pub async fn rotate_key(connection: &mut Connection, keys: &Keys) -> Result<(), Error> {
    for kind in Kind::with(Ability::Confidential) {
        seal_again(connection, keys, kind.to_string()).await?;
    }
    Ok(())
}

async fn seal_again(connection: &mut Connection, keys: &Keys, kind: String) -> Result<(), Error> {
    let rows: Vec<(String, String, String)> =
        connection.fetch("SELECT namespace, name, body FROM objects WHERE kind = $1", &[Value::Text(&kind)]).await?;
    for (namespace, name, body) in rows {
        let key = crate::model::Key::new(&namespace, &name).to_string();
        let opened = keys.open(&key, &body)?;
        if opened.is_stale {
            let (update, body) = (
                "UPDATE objects SET body = $4 WHERE kind = $1 AND namespace = $2 AND name = $3",
                keys.seal(&key, &opened.text)?,
            );
            connection.execute(update, &[&kind, &namespace, &name, &body].map(|text| Value::Text(text))).await?;
        }
    }
    Ok(())
}
