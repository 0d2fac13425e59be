//! The shardwise routing API as a Cloudflare Worker.
