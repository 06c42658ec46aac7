<testsuites>
  <testsuite name="hash0006 → hash0012" tests="6" failures="4" errors="0" skipped="2">
    <testcase classname="net" name="openvino CPU">
      <failure message="worse">latency is worse: 2.00× slower [2.00×, 2.00×] over 15 pairs, against a threshold of 3%
throughput_sync is worse: 2.00× slower [2.00×, 2.00×] over 15 pairs, against a threshold of 3%</failure>
    </testcase>
    <testcase classname="net" name="onnxruntime CPU">
      <failure message="worse">latency is worse: 2.00× slower [2.00×, 2.00×] over 15 pairs, against a threshold of 3%
throughput_sync is worse: 2.00× slower [2.00×, 2.00×] over 15 pairs, against a threshold of 3%</failure>
    </testcase>
    <testcase classname="net" name="opencv CPU">
      <failure message="worse">shared fault: drifted: 'y' has max_abs 0.5, beyond 7.7e-06 (192 of 192 elements); to find the cause, run `inferpace explain net --backend opencv`
latency is worse: 2.00× slower [2.00×, 2.00×] over 15 pairs, against a threshold of 3%
throughput_sync is worse: 2.00× slower [2.00×, 2.00×] over 15 pairs, against a threshold of 3%</failure>
    </testcase>
    <testcase classname="photo" name="openvino CPU">
      <failure message="drifted">new fault: drifted: 'y' has max_abs 0.92, beyond 7.9e-06 (47 of 48 elements); to find the cause, run `inferpace explain photo --backend openvino`</failure>
    </testcase>
    <testcase classname="photo" name="onnxruntime CPU">
      <skipped message="known issue">known issue: it rounds badly (drifted: 'y' has max_abs 0.67, beyond 7.9e-06 (48 of 48 elements))</skipped>
    </testcase>
    <testcase classname="photo" name="opencv CPU">
      <skipped message="not run">not run: unsupported: as scripted</skipped>
    </testcase>
  </testsuite>
</testsuites>
