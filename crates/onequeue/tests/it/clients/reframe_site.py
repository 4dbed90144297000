"""ReFrame's settings for a Slurm cluster. They name no Slurm partition."""

site_configuration = {
    "systems": [
        {
            "name": "lab",
            "hostnames": [".*"],
            "partitions": [
                {"name": "nodes", "scheduler": "slurm", "launcher": "srun", "environs": ["builtin"]}
            ],
        }
    ],
}
