//! The HTTP client that every command uses.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response, header::ACCEPT};
use serde::{Serialize, de::DeserializeOwned};

use crate::*;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the longest `wait`.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const TRIES: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Failure),
    #[error("cannot reach the node")]
    Unreachable(#[from] reqwest::Error),
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(failure) if failure.code == "not_found")
    }
}

/// A node, and a token for it. Clones share connections.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
    run: Option<String>,
}

impl Client {
    /// Trusts only `authority`, the cluster's certificate in PEM. Never goes through a proxy.
    pub fn new(url: &str, token: &str, authority: Option<&str>) -> Result<Self, Error> {
        let roots = authority.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes())).transpose()?;
        let http =
            reqwest::Client::builder().no_proxy().tls_certs_only(roots).connect_timeout(CONNECT_TIMEOUT).build()?;
        Ok(Self { http, url: url.trim_end_matches('/').into(), token: token.into(), run: None })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// The same node under another token.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    /// For the owner's token, which belongs to no one run: says which run tools are called in.
    pub fn in_run(&self, run: &str) -> Self {
        Self { run: Some(run.into()), ..self.clone() }
    }

    pub fn git_url(&self, run: &str) -> String {
        format!("{}/git/{run}.git", self.url)
    }

    /// A request to `/api/v1/{path}`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/api/v1/{path}", self.url)).bearer_auth(&self.token);
        self.run.iter().fold(request, |request, run| request.header(RUN_HEADER, run))
    }

    /// Sends a request, and again under the same idempotency key if the connection breaks.
    pub async fn send(request: RequestBuilder) -> Result<Response, Error> {
        let request = request.header(IDEMPOTENCY_HEADER, format!("{:032x}", rand::random::<u128>()));
        let mut tries = 1;
        let response = loop {
            let Some(copy) = request.try_clone() else { break request.send().await? };
            match copy.timeout(ANSWER_TIMEOUT).send().await {
                Err(error) if tries < TRIES && !error.is_connect() && !error.is_timeout() => tries += 1,
                answer => break answer?,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(response.json::<ErrorBody>().await?.error.into())
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        Ok(Self::send(self.request(Method::GET, path)).await?.json().await?)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        Ok(Self::send(self.request(Method::POST, path).json(body)).await?.json().await?)
    }

    pub async fn tool(&self, name: &str, arguments: &impl Serialize) -> Result<Answer, Error> {
        self.post(&format!("tools/{name}"), arguments).await
    }

    /// A tool's answer as a model gets it.
    pub async fn tool_text(&self, name: &str, arguments: &impl Serialize) -> Result<String, Error> {
        self.post_for_text(&format!("tools/{name}"), arguments).await
    }

    /// The caller's inbox as a model gets it; empty if there is no news.
    pub async fn inbox_text(&self) -> Result<String, Error> {
        self.post_for_text("inbox", &()).await
    }

    async fn post_for_text(&self, path: &str, body: &impl Serialize) -> Result<String, Error> {
        Ok(Self::send(self.request(Method::POST, path).header(ACCEPT, "text/plain").json(body)).await?.text().await?)
    }

    pub async fn health(&self) -> Result<Health, Error> {
        Ok(self
            .request(Method::GET, "health")
            .timeout(CONNECT_TIMEOUT)
            .send()
            .await?
            .error_for_status()?
            .json()
            .await?)
    }

    pub async fn status(&self, run: &str) -> Result<Status, Error> {
        self.get(&format!("runs/{run}")).await
    }

    pub async fn control(&self, run: &str, control: &Control) -> Result<(), Error> {
        self.post(&format!("runs/{run}/control"), control).await
    }

    pub async fn invite(&self, run: &str, name: &str) -> Result<Invitation, Error> {
        let token: String = self.post(&format!("runs/{run}/guests"), &name).await?;
        let (url, git_url, mcp_url) = (self.url.clone(), self.git_url(run), format!("{}/mcp", self.url));
        Ok(Invitation { name: name.into(), token, url, git_url, mcp_url })
    }
}
