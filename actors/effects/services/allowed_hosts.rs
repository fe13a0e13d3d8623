//! Which hosts a run's calls may reach.

use std::collections::HashMap;

use url::Url;

use crate::actors::effects::WorkflowNames;
use crate::failure::Failure;
use crate::policy::egress::{Egress, EgressError, HostList};
use crate::settings::Settings;

/// The settings' host lists, parsed.
pub(crate) struct AllowedHosts {
    pub egress: Egress,
    mcp: HostList,
    by_workflow: HashMap<String, HostList>,
    by_bundle: HashMap<String, HostList>,
}

impl AllowedHosts {
    pub(crate) fn new(settings: &Settings) -> Result<Self, EgressError> {
        let each = |setting: &str, lists: &HashMap<String, Vec<String>>| {
            let parse = |(id, hosts): (&String, &Vec<String>)| {
                Ok((id.clone(), HostList::new(&format!("{setting}.{id}"), hosts)?))
            };
            lists.iter().map(parse).collect::<Result<_, EgressError>>()
        };
        Ok(Self {
            egress: Egress::new(&settings.egress.allowed_hosts)?,
            mcp: HostList::new("mcp-client.allowed-hosts", &settings.mcp.allowed_hosts)?,
            by_workflow: each("egress.by-workflow", &settings.egress.by_workflow)?,
            by_bundle: each("egress.by-session", &settings.egress.by_session)?,
        })
    }

    pub(crate) fn check_model(
        &self,
        url: &Url,
        from_data: bool,
        names: &WorkflowNames,
    ) -> Result<(), Failure> {
        self.egress.check_url(url, from_data).map_err(Failure::refused)?;
        let of_bundle = names.bundle.as_ref().and_then(|id| self.by_bundle.get(id));
        let mut lists = self.by_workflow.get(&names.workflow).into_iter().chain(of_bundle);
        lists.try_for_each(|list| list.check(url)).map_err(Failure::refused)
    }

    pub(crate) fn check_mcp(
        &self,
        url: &Url,
        from_data: bool,
        names: &WorkflowNames,
    ) -> Result<(), Failure> {
        self.check_model(url, from_data, names)?;
        self.mcp.check(url).map_err(Failure::refused)
    }
}
