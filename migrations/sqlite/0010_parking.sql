-- Parked instances, how long a resume takes, and the measured memory of a running and of a parked instance. Zero means
-- that there was none, or that nothing was measured.
ALTER TABLE demand ADD COLUMN parked BIGINT NOT NULL DEFAULT 0;
ALTER TABLE demand ADD COLUMN resume_time_us BIGINT NOT NULL DEFAULT 0;
ALTER TABLE demand ADD COLUMN memory_mb BIGINT NOT NULL DEFAULT 0;
ALTER TABLE demand ADD COLUMN parked_mb BIGINT NOT NULL DEFAULT 0;
