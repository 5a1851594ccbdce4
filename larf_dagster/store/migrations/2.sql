-- Who named a dataset (command, inbox, config or example), and the flags that stay with it.
ALTER TABLE datasets ADD COLUMN origin VARCHAR DEFAULT 'command';
ALTER TABLE datasets ADD COLUMN flags JSON DEFAULT '{}';

CREATE OR REPLACE VIEW overrides AS
SELECT
    recorded_at, run_id, partition_key, asset, version,
    verdict ->> 'check' AS name,
    verdict ->> '$.override.by' AS overridden_by,
    verdict ->> '$.override.reason' AS reason
FROM (SELECT *, unnest(json_extract(verdicts, '$[*]')) AS verdict FROM materializations)
WHERE overridden_by IS NOT NULL;
