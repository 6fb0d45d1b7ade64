"""Runs TFLite operators."""
