-- The ledger, format 1. It holds hashes of rows and never their text. Times are in UTC.

CREATE TABLE ledger_format (version INTEGER NOT NULL);

CREATE TABLE datasets (
    name VARCHAR PRIMARY KEY,
    partition_key VARCHAR NOT NULL UNIQUE,
    source VARCHAR NOT NULL
);

-- One row each time that a run reaches an asset, whether it computes the result or reuses it.
CREATE SEQUENCE materialization_ids;
CREATE TABLE materializations (
    id BIGINT PRIMARY KEY DEFAULT nextval('materialization_ids'),
    recorded_at TIMESTAMP NOT NULL,
    run_id VARCHAR NOT NULL,
    partition_key VARCHAR NOT NULL,
    asset VARCHAR NOT NULL,
    recipe VARCHAR NOT NULL,
    version VARCHAR NOT NULL,
    reused BOOLEAN NOT NULL,
    inputs JSON NOT NULL,
    settings JSON NOT NULL,
    result JSON NOT NULL,
    verdicts JSON NOT NULL
);

-- Every input record of every version of filtered_dataset.
CREATE TABLE decisions (
    version VARCHAR NOT NULL,
    "row" BIGINT NOT NULL,
    row_hash VARCHAR NOT NULL,
    score DOUBLE,
    status VARCHAR NOT NULL,
    reason VARCHAR
);

CREATE TABLE score_cache (scorer VARCHAR NOT NULL, tokens_hash VARCHAR NOT NULL, score DOUBLE NOT NULL);

CREATE TABLE trial_cache (
    scan VARCHAR NOT NULL,
    block INTEGER NOT NULL,
    factor DOUBLE NOT NULL,
    probe INTEGER NOT NULL,
    reply VARCHAR NOT NULL
);

CREATE TABLE file_hash_cache (file_state VARCHAR PRIMARY KEY, sha256 VARCHAR NOT NULL);

CREATE VIEW lineage AS
SELECT run_id, partition_key, asset, version, input, json_extract_string(inputs, input) AS input_version
FROM (SELECT *, unnest(json_keys(inputs)) AS input FROM materializations);

CREATE VIEW checks AS
SELECT
    run_id, partition_key, asset, version,
    verdict ->> 'check' AS name,
    CAST(verdict ->> 'blocking' AS BOOLEAN) AS blocking,
    CAST(verdict ->> 'passed' AS BOOLEAN) AS passed,
    verdict -> 'findings' AS findings
FROM (SELECT *, unnest(json_extract(verdicts, '$[*]')) AS verdict FROM materializations);
