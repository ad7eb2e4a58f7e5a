#!/usr/bin/env bash
# The accuracy tables of docs/results.md, each over seeds 1 to 3. Rerun a table to continue it.
#
#     benchmarks/methods.sh OUT TABLE...
#
# Run it from a folder whose data/ holds what the table's configs name. SHARD=0/2 and SHARD=1/2 share the runs out.
set -euo pipefail
out=$1
shift
semi_supervised=(pseudo_label mean_teacher mixmatch uda flexmatch freematch softmatch adamatch simmatch fixmatch_ccssl comatch comatch_ccssl)
few_fashion=(
  PseudoLabel=pseudo_label MeanTeacher=mean_teacher MixMatch=mixmatch ReMixMatch=remixmatch UDA=uda FixMatch=fixmatch
  Dash=dash DeFixMatch=defixmatch FlexMatch=flexmatch FreeMatch=freematch SoftMatch=softmatch AdaMatch=adamatch
  SimMatch=simmatch FixMatchCCSSL=fixmatch_ccssl CoMatch=comatch CoMatchCCSSL=comatch_ccssl
)
short="train total_steps 400|train eval_step 400"
verification=(--metrics accuracy tar_at_0.01 tar_at_0.001 rank1)
many_pairs="evaluation evaluator dict(type=Verification, num_pairs=200000)"

for table in "$@"; do
  compare() { ssl-toolbox compare --out "$out/$table" --other-args "log progress False|log tensorboard False" ${SHARD:+--shard "$SHARD"} "$@"; }
  case $table in
    quickstart) compare digits/supervised quickstart digits/vat ;;
    noisy-digits) compare digits/{noisy_ce,ghm_noisy,coteaching,coteaching_auto,jocor,elr,sop,dividemix} ;;
    few-digits) compare digits/supervised quickstart "${semi_supervised[@]/#/digits/}" --other-args "$short" ;;
    few-fashion)
      rows=("Labels alone=fashion_mnist/supervised")
      for name in "${few_fashion[@]}"; do rows+=("${name%=*}=fashion_mnist/${name#*=}"); done
      compare "${rows[@]}" --columns "10 labels a class=" --baseline FixMatch
      ;;
    noisy-fashion)
      rows=("Cross-entropy=fashion_mnist/noisy_ce" "Tuned cross-entropy=fashion_mnist/noisy_ce_tuned")
      for name in CoTeaching JoCoR ELR SOP DivideMix ProMix; do rows+=("$name=fashion_mnist/${name,,}"); done
      compare "${rows[@]}" --columns Symmetric= "Instance-dependent=data noise type instance" --baseline noisy_ce_tuned
      ;;
    long-tail-fashion)
      rows=(FixMatch=fashion_mnist/long_tail "With logit adjustment=fashion_mnist/long_tail_adjusted")
      for name in ABC DebiasPL DARP CoSSL; do rows+=("With $name=fashion_mnist/long_tail_${name,,}"); done
      compare "${rows[@]}" --columns "1,200 steps=" --baseline FixMatch
      ;;
    sigmoid-omniglot)
      rows=("Cross-entropy=omniglot/sigmoid" "Weighted positives=omniglot/sigmoid_weighted" "Focal loss=omniglot/sigmoid_focal")
      compare "${rows[@]}" GHM=omniglot/sigmoid_ghm "GHM without a limit=omniglot/sigmoid_ghm_paper" --metrics mAP micro_f1 --baseline Cross-entropy
      ;;
    text | audio)
      config=$(dirname "$0")/../examples/$table
      rows=("Labels alone=$config/supervised.py" "Labels alone, on the strong view=$config/supervised_strong.py")
      [[ $table == text ]] && axis=(--grid-for FixMatch "" "without alignment=train trainer DA None") || axis=()
      compare "${rows[@]}" "FixMatch=$config/config.py" --baseline "Labels alone" "${axis[@]}"
      ;;
    long-tail-longer) compare fashion_mnist/long_tail{,_adjusted,_abc} --other-args "train total_steps 3600|train eval_step 3600" ;;
    open-set) compare fashion_mnist/open_set{_supervised,,_iomatch} ;;
    less-work)
      options=("separate_weak_pass "{False,True} "skip_rejected True" "curriculum 0.7")
      compare fashion_mnist/fixmatch --grid "${options[@]/#/train trainer }" "train trainer skip_rejected True|train trainer curriculum 0.7"
      ;;
    fast) compare fast/{digits,fashion_mnist} ;;
    short-cifar) compare fast/cifar10{_supervised,} ;;
    few-cifar) compare fast/cifar10_1000{_supervised,} --seeds 1 ;;
    cifar10n) compare cifar10n/ce cifar10n/coteaching cifar10n/coteaching_plus ;;
    long-tail) compare digits/long_tail_ce digits/ghm ;;
    omniglot) compare omniglot/rand_id omniglot/dop "${verification[@]}" ;;
    sampled-omniglot) compare omniglot/sampled_{rand_id,dop} "${verification[@]}" --other-args "$many_pairs" ;;
    split-omniglot)
      compare omniglot/sampled_rand_id "${verification[@]}" --grid "model head filter "{None,0.7,0.4} \
        --other-args "$many_pairs|data root 'data/omniglot_split'|model head rate 0.3"
      ;;
    noisy-omniglot) compare omniglot/noisy_{arcface,coteaching,subcenters} "${verification[@]}" ;;
    distillation)
      ssl-toolbox train --cfg fashion_mnist/kd_teacher --seed 1 --out "$out/teacher" --resume
      table=student compare fashion_mnist/kd_student
      compare fashion_mnist/kd --other-args "train trainer teacher '$out/teacher'" \
        --grid "train trainer unlabeled False" "train trainer unlabeled True"
      ;;
    *) echo "there is no table '$table'" >&2 && exit 2 ;;
  esac
done
