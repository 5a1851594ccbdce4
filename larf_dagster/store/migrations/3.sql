ALTER TABLE materializations ADD COLUMN environment JSON DEFAULT '{}';

-- Only ever appended to. Each hash covers its own row and the hash before it.
CREATE TABLE events (
    sequence BIGINT PRIMARY KEY,
    recorded_at TIMESTAMP NOT NULL,
    kind VARCHAR NOT NULL,
    subject VARCHAR NOT NULL,
    details JSON NOT NULL,
    hash VARCHAR NOT NULL
);

CREATE VIEW versions AS
SELECT
    name AS dataset, version, min(recorded_at) AS recorded_at,
    row_number() OVER (PARTITION BY name ORDER BY min(id)) AS number,
    any_value(CAST(result ->> 'kept' AS BIGINT)) AS kept,
    any_value(CAST(result ->> 'removed' AS BIGINT)) AS removed,
    any_value(CAST(result ->> 'invalid' AS BIGINT)) AS invalid
FROM materializations m JOIN datasets USING (partition_key)
WHERE asset = 'filtered_dataset' AND NOT EXISTS (
    FROM checks c WHERE c.run_id = m.run_id AND c.asset = m.asset AND blocking AND NOT passed
)
GROUP BY name, version;

CREATE VIEW adapters AS
SELECT
    name AS dataset, version, inputs ->> 'filtered_dataset' AS data_version,
    min(recorded_at) AS recorded_at
FROM materializations JOIN datasets USING (partition_key)
WHERE asset = 'finetuned_adapter'
GROUP BY ALL;

CREATE VIEW barred_rows AS
SELECT
    unnest(json_extract_string(details, '$.rows[*]')) AS row_hash, recorded_at,
    details ->> 'by' AS barred_by, details ->> 'reason' AS reason
FROM events WHERE kind = 'barred';
