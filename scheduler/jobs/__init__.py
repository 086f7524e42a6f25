"""The durable queue of file jobs. `service.JobService` is the way in."""
