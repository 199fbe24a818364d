//! Who a client says it is, and whom it trusts.

use std::fmt;

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::Error;

/// The default suits a node on loopback that has no authentication.
#[derive(Clone, Default)]
pub struct Access {
    /// A bearer token, or a JWT from the cluster's OIDC issuer. Space around it is ignored, as is a file's byte order mark.
    pub token: Option<String>,
    /// Without one, calls go to the token's own namespace, or else to "default".
    pub namespace: Option<String>,
    /// PEM certificates to trust in place of the system's. With them, a bare `HOST:PORT` means `https://`.
    pub ca_pem: Option<Vec<u8>>,
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

/// What every call carries.
#[derive(Clone, Debug)]
pub(crate) struct Headers {
    authorization: Option<AsciiMetadataValue>,
    pub namespace: Option<AsciiMetadataValue>,
}

impl Headers {
    pub fn new(access: &Access) -> Result<Self, Error> {
        let bearer = |token: &str| {
            let mut value: AsciiMetadataValue =
                header("Bearer ", token.trim_start_matches('\u{feff}').trim()).ok_or(Error::Token)?;
            // Keeps it out of Debug output and of HTTP/2's compression tables.
            value.set_sensitive(true);
            Ok(value)
        };
        Ok(Self {
            authorization: access.token.as_deref().map(bearer).transpose()?,
            namespace: access.namespace.as_deref().map(namespace).transpose()?,
        })
    }
}

pub(crate) fn namespace(name: &str) -> Result<AsciiMetadataValue, Error> {
    header("", name).ok_or_else(|| Error::Namespace(name.into()))
}

fn header(prefix: &str, word: &str) -> Option<AsciiMetadataValue> {
    let is_word = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    format!("{prefix}{word}").parse().ok().filter(|_| is_word)
}

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in [("authorization", &self.authorization), ("everturn-namespace", &self.namespace)] {
            if let Some(value) = value {
                request.metadata_mut().insert(name, value.clone());
            }
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Client, Options};

    #[tokio::test]
    async fn a_token_is_sent_and_never_shown() {
        let access = |token: &str| Access { token: Some(token.into()), ..Access::default() };
        let connect = |token| Client::with_access(["a.invalid:1"], Options::default(), &access(token));

        let request = Headers::new(&access("\u{feff}hunter2\r\n")).unwrap().call(Request::new(())).unwrap();
        assert_eq!(request.metadata().get("authorization").unwrap(), "Bearer hunter2");

        let (session, error) = (connect("hunter2").unwrap().session("s"), connect("hunter2\nmore").unwrap_err());
        let shown = format!("{:?} {session:?} {request:?} {error:?} {error}", access("hunter2"));
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
