//! Why a request was not served, as a status and `{error}`.

use std::fmt::Display;

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use callboard::{AnswerError, Error};
use schemars::JsonSchema;
use serde::Serialize;

/// Why a request was not served.
#[derive(Debug, Serialize, JsonSchema, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    error: String,
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn bad_request(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn forbidden(error: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub fn not_found(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn unfit(error: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, error)
    }

    pub fn unavailable(error: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn response(self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        match self.status {
            StatusCode::UNAUTHORIZED => {
                response.insert_header((header::WWW_AUTHENTICATE, "Bearer"))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.insert_header((header::RETRY_AFTER, "1"))
            }
            _ => &mut response,
        }
        .json(self)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::UnknownRun(_)
            | Error::UnknownConversation
            | Error::Answer(AnswerError::Unknown(_)) => StatusCode::NOT_FOUND,
            Error::Answer(AnswerError::Closed(_)) | Error::NotRetryable { .. } => {
                StatusCode::CONFLICT
            }
            Error::Answer(AnswerError::NotAllowed { .. }) => StatusCode::FORBIDDEN,
            Error::Answer(_) | Error::Input(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Store(_) | Error::ShutDown => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}
