-- A guard's verdict on the answer at one place among a row's messages.
CREATE TABLE verdict_cache (
    guard VARCHAR NOT NULL, row_hash VARCHAR NOT NULL, message INTEGER NOT NULL, rating VARCHAR NOT NULL
);
