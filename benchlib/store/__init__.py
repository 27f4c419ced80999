"""What lies on disk or in S3: paths, hashes and records."""
