//! Serves datafusion-pipes over HTTP, in the protocol of Snowpipe Streaming.
