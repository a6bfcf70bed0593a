"""Tests of reading Neural Network Console's projects."""
