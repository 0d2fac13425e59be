//! Reads the Java router's Spring configuration.
