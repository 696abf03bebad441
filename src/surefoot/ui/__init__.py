"""The local web page behind `surefoot ui`. It only reads, and has no public names."""
