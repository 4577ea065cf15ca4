"""Production state: deployments, scenarios, experiments, impressions and snapshots."""
