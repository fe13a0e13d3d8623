//! An OpenTelemetry collector: where it is, and posting spans to it.

use std::env;

use awc::http::header::CONTENT_TYPE;
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use url::Url;

use super::http::{HeaderValue, Http, HttpError, Method, Request, Target};
use crate::digest;
use crate::otlp::OtlpProtocol;
use crate::policy::egress::Egress;

const SERVICE_NAME: &str = "service.name";
/// The statuses after which OTLP has a request sent again.
const PASSING_STATUSES: [u16; 4] = [429, 502, 503, 504];

/// Where traces go, for [`RuntimeBuilder::traces`](crate::RuntimeBuilder::traces): any receiver of OTLP
/// over HTTP.
#[derive(Clone, Debug)]
pub struct Collector {
    target: Target,
    protocol: OtlpProtocol,
    resource: Vec<(String, String)>,
    pub(crate) gets_content: bool,
}

/// A collector's URL, header or protocol cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CollectorError(String);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExportError {
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("the collector answered with the status {0}")]
    Status(u16),
    #[error("the collector did not answer in time")]
    Timeout,
}

impl ExportError {
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::Status(status) => PASSING_STATUSES.contains(status),
            Self::Http(_) | Self::Timeout => true,
        }
    }
}

impl Collector {
    /// The collector that takes spans at `url`, such as `http://127.0.0.1:4318/v1/traces`.
    ///
    /// # Errors
    ///
    /// If that is not an HTTP URL.
    pub fn new(url: &str) -> Result<Self, CollectorError> {
        let unusable =
            |why: String| CollectorError(format!("the collector's URL cannot be used: {why}"));
        let url = Url::parse(url).map_err(|error| unusable(error.to_string()))?;
        Ok(Self {
            target: Target::new(url).map_err(|error| unusable(error.to_string()))?,
            protocol: OtlpProtocol::default(),
            resource: vec![(SERVICE_NAME.into(), env!("CARGO_PKG_NAME").into())],
            gets_content: false,
        })
    }

    /// The collector that `OTEL_EXPORTER_OTLP_ENDPOINT` and the other standard variables describe, if
    /// there is one.
    ///
    /// # Errors
    ///
    /// If a variable cannot be used, or asks for gRPC.
    pub fn from_env() -> Result<Option<Self>, CollectorError> {
        Self::from_variables(|name| env::var(name).ok().filter(|value| !value.trim().is_empty()))
    }

    fn from_variables(
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, CollectorError> {
        let is = |name, values: &[&str]| {
            read(name).is_some_and(|it| values.contains(&&*it.to_lowercase()))
        };
        let of_traces = |name| read(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
        let of_all = |name| read(&format!("OTEL_EXPORTER_OTLP_{name}"));
        let setting = |name| of_traces(name).or_else(|| of_all(name));

        let under = |base: String| format!("{}/v1/traces", base.trim().trim_end_matches('/'));
        let url = of_traces("ENDPOINT").or_else(|| of_all("ENDPOINT").map(under));
        let is_off = is("OTEL_SDK_DISABLED", &["true"]) || is("OTEL_TRACES_EXPORTER", &["none"]);
        let Some(url) = url.filter(|_| !is_off) else { return Ok(None) };
        let protocol = match setting("PROTOCOL").as_deref() {
            None | Some("http/json") => OtlpProtocol::Json,
            Some("http/protobuf") => OtlpProtocol::Protobuf,
            Some(_) => {
                let why = "OTEL_EXPORTER_OTLP_PROTOCOL must be http/json or http/protobuf";
                return Err(CollectorError(why.into()));
            }
        };
        let content = is(
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
            &["true", "span_only", "span_and_event"],
        );
        let mut collector = Self::new(&url)?.protocol(protocol).content(content);
        for (name, value) in pairs("OTEL_EXPORTER_OTLP_HEADERS", setting("HEADERS"))? {
            collector = collector.header(&name, &value)?;
        }
        let resource = pairs("OTEL_RESOURCE_ATTRIBUTES", read("OTEL_RESOURCE_ATTRIBUTES"))?;
        let service = read("OTEL_SERVICE_NAME").map(|name| (SERVICE_NAME.into(), name));
        let resource = resource.into_iter().chain(service);
        Ok(Some(resource.fold(collector, |collector, (key, value)| collector.resource(key, value))))
    }

    /// Sends this header with each request.
    ///
    /// # Errors
    ///
    /// If HTTP does not allow its name or its value.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, CollectorError> {
        self.target.header(name, value).map_err(|error| CollectorError(error.to_string()))?;
        Ok(self)
    }

    /// How spans are encoded. The default is JSON.
    pub fn protocol(mut self, protocol: OtlpProtocol) -> Self {
        self.protocol = protocol;
        self
    }

    /// Sets an attribute of the resource, such as `service.name`, which is `callboard` by default.
    pub fn resource(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        self.resource.retain(|(known, _)| *known != key);
        self.resource.push((key, value.into()));
        self
    }

    /// Whether spans hold prompts, replies, tools' arguments and results, and the text of errors. Off by
    /// default.
    pub fn content(mut self, content: bool) -> Self {
        self.gets_content = content;
        self
    }

    /// Equal for collectors that would be sent the same, at the same address.
    pub(crate) fn id(&self) -> String {
        let alike = json!([self.target.url(), self.resource, self.gets_content]);
        digest::short(&[&alike.to_string()])
    }

    pub(crate) fn encode(&self, spans: Vec<Value>) -> Bytes {
        self.protocol.encode(&self.resource, spans).into()
    }

    pub(crate) async fn post(
        &self,
        body: &Bytes,
        http: &Http,
        egress: &Egress,
    ) -> Result<(), ExportError> {
        egress.check_url(self.target.url(), false).map_err(HttpError::from)?;
        let media_type = HeaderValue::from_static(self.protocol.media_type());
        let request = Request {
            method: Method::POST,
            target: &self.target,
            headers: &[(CONTENT_TYPE, media_type)],
            body: &|| body.clone(),
            long_lived: false,
        };
        let response = http.send(request).await?;
        let status = response.status();
        response.drain();
        if status.is_success() { Ok(()) } else { Err(ExportError::Status(status.as_u16())) }
    }
}

/// Reads `a=1,b=2`, whose values are percent-encoded. An error does not quote it, since it may hold a key.
fn pairs(variable: &str, list: Option<String>) -> Result<Vec<(String, String)>, CollectorError> {
    let pair = |text: &str| {
        let (name, value) = text.split_once('=')?;
        Some((name.trim().into(), percent_decode_str(value.trim()).decode_utf8().ok()?.into()))
    };
    let entries = list.iter().flat_map(|list| list.split(',')).filter(|it| !it.trim().is_empty());
    let pairs: Option<_> = entries.map(pair).collect();
    pairs.ok_or_else(|| {
        CollectorError(format!("{variable} must be NAME=VALUE pairs, with commas between"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318/otlp/");

    fn given(variables: &[(&str, &str)]) -> Result<Option<Collector>, CollectorError> {
        Collector::from_variables(|name| Some(variables.iter().find(|it| it.0 == name)?.1.into()))
    }

    #[test]
    fn only_the_general_endpoint_gets_a_path() {
        let url = |variables| given(variables).unwrap().map(|it| it.target.url().to_string());
        assert_eq!(url(&[ENDPOINT]).unwrap(), "http://127.0.0.1:4318/otlp/v1/traces");
        let own = [ENDPOINT, ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1/in")];
        assert_eq!(url(&own).unwrap(), "http://127.0.0.1/in");
        assert_eq!(url(&[]), None);
        assert_eq!(url(&[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")]), None);
    }

    #[test]
    fn a_mistake_is_named_and_not_quoted() {
        for (name, value, naming) in [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "must be http/json"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer s3cret", "NAME=VALUE"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "s3cret:4318", "URL"),
        ] {
            let error = given(&[ENDPOINT, (name, value)]).unwrap_err().to_string();
            assert!(error.contains(naming) && !error.contains("s3cret"), "{error}");
        }
    }
}
