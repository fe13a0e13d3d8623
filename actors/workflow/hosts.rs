//! Starts a workflow's actors on a runtime that has all that they need.

use std::sync::Arc;

use super::Workflow;
use crate::actors::effects::Services;
use crate::actors::error::{Error, LoadError};
use crate::actors::host::{Blueprint, Host, Requirement, Workers};
use crate::actors::run::Hosts;
use crate::actors::script::Script;
use crate::suggest::did_you_mean;

impl Workflow {
    /// Its actors on one runtime, which are started on first use.
    pub(crate) fn hosts(
        &self,
        workers: &Arc<Workers>,
        script: Option<&Script>,
    ) -> Result<Hosts, Error> {
        let mut started = self.0.hosts.lock();
        if let Some((_, hosts)) = started.iter().find(|(on, _)| on.as_ptr() == Arc::as_ptr(workers))
        {
            return Ok(hosts.clone());
        }
        self.check_requirements(&workers.services, script)?;
        for (.., sub_agent) in self.sub_agents() {
            sub_agent.hosts(workers, script)?;
        }
        let start = |node: &Arc<Blueprint>| {
            let unbuilt =
                || self.0.document.fault(&node.shape.place, "the node could not be built").into();
            Host::start(workers, node).ok_or_else(unbuilt)
        };
        let hosts: Hosts = self.0.nodes.iter().map(start).collect::<Result<_, LoadError>>()?;
        started
            .retain(|(on, _)| on.upgrade().is_some_and(|on| !on.services.shutdown.is_requested()));
        started.push((Arc::downgrade(workers), hosts.clone()));
        Ok(hosts)
    }

    fn check_requirements(
        &self,
        services: &Services,
        script: Option<&Script>,
    ) -> Result<(), LoadError> {
        let routes = &services.config.settings.input.routes;
        let functions = &services.functions.by_name;
        let mut faults = Vec::new();
        for node in &self.0.nodes {
            for (place, requirement) in &node.requirements {
                let lack = match requirement {
                    Requirement::Route(name) if !routes.contains_key(name) => {
                        let hint = did_you_mean(name, routes.keys().map(String::as_str));
                        format!("route '{name}' is not in input.routes{hint}")
                    }
                    Requirement::Function(name)
                        if !functions.contains_key(name)
                            && !script.is_some_and(Script::has_tools) =>
                    {
                        let hint = did_you_mean(name, functions.keys().map(String::as_str));
                        format!("function '{name}' is not registered on the runtime{hint}")
                    }
                    Requirement::Model(name)
                        if !services.models.contains_key(name)
                            && !script.is_some_and(Script::has_replies) =>
                    {
                        let hint = did_you_mean(name, services.models.keys().map(String::as_str));
                        format!("model '{name}' is not registered on the runtime{hint}")
                    }
                    _ => continue,
                };
                faults.push(self.0.document.fault(place, format!("node '{}': {lack}", node.id)));
            }
        }
        LoadError::check(faults)
    }
}
