//! `salloc`, `srun`, and heterogeneous jobs. Onequeue chooses the cluster and applies the policy,
//! and the client then runs that cluster's own command.

use futures_util::future::join_all;
use onequeue_api::Submission;
use onequeue_shims::{Output, allocation, srun};

use crate::Answer;
use crate::invocation::Invocation;

impl Invocation<'_> {
    /// For `sbatch`, the arguments are only the options of the components, and so are those of the
    /// answer.
    pub async fn allocate(&self) -> Result<Answer, Output> {
        let Self { command, call, .. } = self;
        let components = allocation::components(command, &call.arguments, &call.environment)?;
        let submission = |component: &allocation::Component| Submission {
            script: "#!/bin/sh\n:\n".into(),
            script_name: Some(component.name.clone()),
            directory: "/".to_owned(),
            options: component.options.clone(),
            environment: (call.environment.iter())
                .map(|(name, value)| (name.clone(), value.as_str().into()))
                .collect(),
            ..Submission::default()
        };
        let submissions: Vec<_> = components.iter().map(submission).collect();
        let allocated = self.broker.admission.allocate(self.caller, &submissions).await;
        let allocated = allocated.map_err(|error| self.failure(error))?;
        // The client submits such a job itself, so that it can go to any of its clusters.
        if allocated.leaves_out_clusters
            && *command == "srun"
            && matches!(srun::read(&call.arguments, &call.environment)?, srun::Request::Job { .. })
        {
            return Err(Output::failure(
                "srun: error: not all of the job's clusters take Slurm's own srun",
            ));
        }
        let arguments = allocation::arguments(&call.arguments, &components, &allocated.added);
        let mut real = self.real_command(&[allocated.cluster], arguments)?;
        real.messages = allocated.messages;
        Ok(Answer::RealCommand(real))
    }

    /// Answers with the exit code whether a site's own option takes the next word as its value.
    pub async fn option_takes_value(&self) -> Output {
        let name = self.call.arguments.concat();
        let usable = self.site.clusters.keys();
        let usable = usable.filter_map(|name| self.caller.usable_cluster(&self.site, name).ok());
        let uid = Some(self.caller.owner().uid);
        let adapters: Vec<_> = usable.map(|managed| managed.cluster.adapter_as(uid)).collect();
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let asked = adapters.iter().filter(|_| is_name);
        let answers = join_all(asked.map(|adapter| adapter.option_takes_value(&name))).await;
        Output { code: u8::from(!answers.contains(&true)), ..Output::default() }
    }
}
