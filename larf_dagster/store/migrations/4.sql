CREATE VIEW reviews AS
SELECT
    name AS dataset, unnest(json_extract_string(details, '$.rows[*]')) AS row_hash,
    details ->> 'decision' AS decision, details ->> 'reason' AS reason,
    details ->> 'by' AS reviewed_by, recorded_at
FROM events JOIN datasets ON subject = partition_key
WHERE kind = 'reviewed';
