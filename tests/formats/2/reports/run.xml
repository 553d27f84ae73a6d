<?xml version="1.0" encoding="utf-8"?>
<testsuites>
  <testsuite name="reprogen" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="model" name="main.py" />
  </testsuite>
</testsuites>
