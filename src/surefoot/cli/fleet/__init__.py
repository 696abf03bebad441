"""`surefoot worker` and `surefoot submit`, which run agents on Temporal."""
