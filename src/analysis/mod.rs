//! How ids spread over shards.
