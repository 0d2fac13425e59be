//! What a change of topology moves.
