//! The Redis client.
