//! Where the keys come from. reqsign's own chain passes over a source that fails, and so would run as the next identity.

use std::time::SystemTime;

use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider,
    ProfileCredentialProvider, SSOCredentialProvider, SharedConfig,
};
use reqsign_core::{Context, Error, ProvideCredential, ProvideCredentialDyn, Result};
use tokio::sync::Mutex;

#[derive(Debug, Default)]
pub(super) struct Chain {
    last: Mutex<Option<Credential>>,
}

impl ProvideCredential for Chain {
    type Credential = Credential;

    /// Keys that cannot be renewed yet serve until their end.
    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        let mut last = self.last.lock().await;
        let is_good =
            |keys: &Credential| keys.expires_in.is_some_and(|end| end.as_system_time() > SystemTime::now());
        match find(context, last.is_some()).await {
            Ok(keys) => *last = keys,
            Err(_) if last.as_ref().is_some_and(is_good) => {}
            Err(error) => return Err(error),
        }
        Ok(last.clone())
    }
}

/// Asks the first source that is set up, and no other.
async fn find(context: &Context, is_renewal: bool) -> Result<Option<Credential>> {
    let profile = SharedConfig::new().load(context).await?;
    let has_any = |keys: [&str; 2]| keys.iter().any(|key| profile.get(key).is_some());
    // It does report the failure of a role that a profile assumes.
    if has_any(["source_profile", "credential_source"]) {
        return DefaultCredentialProvider::new().provide_credential(context).await;
    }
    let sources: [Box<dyn ProvideCredentialDyn<Credential = Credential>>; 5] = [
        Box::new(EnvCredentialProvider::new()),
        Box::new(ProfileCredentialProvider::default()),
        Box::new(SSOCredentialProvider::default()),
        Box::new(AssumeRoleWithWebIdentityCredentialProvider::default()),
        Box::new(ProcessCredentialProvider::default()),
    ];
    for source in sources {
        if let Some(keys) = source.provide_credential_dyn(context).await? {
            return Ok(Some(keys));
        }
    }
    if !["", "default"].contains(&profile.name()) && !has_any(["region", "endpoint_url"]) {
        return Err(Error::config_invalid(format!(
            "the profile {} does not exist, or is empty",
            profile.name()
        )));
    }
    if let Some(keys) = ECSCredentialProvider::default().provide_credential(context).await? {
        return Ok(Some(keys));
    }
    // Off AWS the machine never answers, which is no outage.
    let of_machine = IMDSv2CredentialProvider::default().provide_credential(context).await;
    of_machine.map_err(|error| if is_renewal { error } else { error.set_retryable(false) })
}
