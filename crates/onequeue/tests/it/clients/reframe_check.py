"""A ReFrame test that leaves its number of nodes to ReFrame."""

import reframe
from reframe.core.builtins import sanity_function
from reframe.utility import sanity


@reframe.simple_test
class EveryNode(reframe.RunOnlyRegressionTest):
    valid_systems = ["*"]
    valid_prog_environs = ["*"]
    num_tasks = 0
    num_tasks_per_node = 1
    time_limit = "10m"
    executable = "printenv SLURMD_NODENAME"

    @sanity_function
    def each_task_has_its_own_node(self):
        nodes = sanity.extractall(r"^\w+$", self.stdout)
        return sanity.assert_eq(sanity.count_uniq(nodes), self.job.num_tasks)
