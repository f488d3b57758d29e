"""Answers, laid out for people. It reads nothing and prints nothing."""
