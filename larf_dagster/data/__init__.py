"""Files of records, and the layouts that turn a record into a conversation."""
