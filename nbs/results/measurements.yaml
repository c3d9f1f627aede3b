# The commands behind the results pages. Run them from the top of a clone, and then `make results`.
digits:
  - vitcl run
  - vitcl run method=finetune
  - vitcl run method=dytox+
  - vitcl run method=joint
forgetting:
  - vitcl run data=cifar100 classes=20 split=B4-4 class_order=3 method=finetune
lpa:
  - vitcl study lpa-cifar100 classes=20 split=B4-4 memory=400 'class_order=[1,2,3,4,5,6]'
locality:
  - vitcl study locality classes=20 split=B4-4 memory=400 class_order=3
locality-cause:
  - vitcl study locality-cause classes=20 split=B4-4 memory=400
lpa-lambda:
  - vitcl study lpa-lambda classes=20 split=B4-4 memory=400
lpa-layers:
  - vitcl study lpa-layers classes=20 split=B4-4 memory=400
fcl-cifar100:
  - vitcl study fcl-cifar100 train_per_class=100 class_order=1
fcl-whole:
  - vitcl study fcl-cifar100 class_order=1 method=fcl-vit
  - vitcl study fcl-cifar100 class_order=1 split=B10-10 'method=[nearest-mean,ranpac,fecam,anacp,multiview]'
untrained-tsbs:
  - vitcl run data=cifar100 train_per_class=100 method=fcl-vit train_tsbs=false
fcl-lambda:
  - vitcl study fcl-lambda train_per_class=100 fisher=raw 'ewc_lambda=[0,100,200,1000,10000,100000,1000000,10000000]'
  - vitcl run data=cifar100 train_per_class=100 split=B5-5 method=fcl-vit
fcl-lambda-validation:
  - vitcl study fcl-lambda classes=30 train_per_class=100 validation=0.2 random_features=1024
fcl-transfer:
  - vitcl study fcl-transfer train_per_class=100
rivals:
  - vitcl study rivals classes=20 split=B4-4 memory=400
optimizer:
  - vitcl run data=cifar100 classes=12 split=B4-4 train_per_class=200 epochs=8 memory=120
  - vitcl run data=cifar100 classes=12 split=B4-4 train_per_class=200 epochs=8 memory=120 optimizer=adamw lr=2e-3
epochs:
  - vitcl run data=cifar100 classes=20 split=B4-4 memory=400
  - vitcl run data=cifar100 classes=20 split=B4-4 memory=400 epochs=20
hundred:
  - vitcl run data=cifar100 split=B10-10
table-one:
  - papermill nbs/experiments/run.ipynb icarl-B10-10.ipynb -p data cifar100 -p recipe fast -p method icarl -p split B10-10
  - papermill nbs/experiments/run.ipynb icarl-B5-5.ipynb -p data cifar100 -p recipe fast -p method icarl -p split B5-5
  - papermill nbs/experiments/run.ipynb icarl-B50-10.ipynb -p data cifar100 -p recipe fast -p method icarl -p split B50-10
  - papermill nbs/experiments/run.ipynb icarl-B50-5.ipynb -p data cifar100 -p recipe fast -p method icarl -p split B50-5
  - papermill nbs/experiments/run.ipynb dytox+-B10-10.ipynb -p data cifar100 -p recipe fast -p method dytox+ -p split B10-10
fast-validation:
  - vitcl run data=cifar100 classes=40 split=B5-5 memory=800 validation=0.2 recipe=fast epochs=30
  - vitcl run data=cifar100 classes=40 split=B5-5 memory=800 validation=0.2 recipe=fast epochs=30 mixup=0.4
  - vitcl run data=cifar100 classes=40 split=B5-5 memory=800 validation=0.2 recipe=fast epochs=30 randaugment=5
  - vitcl run data=cifar100 classes=40 split=B5-5 memory=800 validation=0.2 method=wa backbone=convit stem=conv dim=96 num_heads=4 depth=2 epochs=30 later_epochs_factor=0.5
fast-longer:
  - vitcl run data=cifar100 recipe=fast epochs=60 mixup=0.4 precision=fp32
fast-mixup:
  - vitcl run data=cifar100 classes=20 split=B4-4 memory=400 recipe=fast mixup=0.4 precision=fp32
fast-forgetting:
  - vitcl run data=cifar100 recipe=fast method=finetune later_epochs_factor=0.2
fast:
  - vitcl run data=cifar100 classes=20 split=B4-4 memory=400 recipe=fast precision=fp32
  - vitcl run data=cifar100 classes=20 split=B4-4 memory=400 method=wa precision=fp32
fast-attention:
  - vitcl study lpa-cifar100 classes=20 split=B4-4 memory=400 recipe=fast method=icarl 'attention=[vanilla,lpa]' 'class_order=[1,2,3,4,5,6]'
full-scale:
  - vitcl run scale=paper data=cifar100 split=B10-10 recipe=authors
  - vitcl run scale=paper data=cifar100 method=fcl-vit
  - vitcl run scale=paper data=cifar100 method=ranpac
paper-model:
  - vitcl run scale=paper data=cifar100 split=B10-10 recipe=authors epochs=100 compile=true attention=gpsa
  - vitcl run scale=paper data=cifar100 split=B10-10 recipe=authors epochs=100 compile=true attention=lpa
pretrained:
  - vitcl study pretrained
pretrained-tuning:
  - vitcl study pretrained-tuning
best:
  - vitcl run data=cifar100 train_per_class=100 method=multiview class_order=1
  - vitcl run data=cifar100 train_per_class=100 method=multiview class_order=2
  - vitcl run data=cifar100 train_per_class=100 method=multiview class_order=3
  - vitcl run data=cifar100 train_per_class=100 method=ranpac class_order=1
  - vitcl run data=cifar100 train_per_class=100 method=anacp class_order=1
  - vitcl run data=cifar100 train_per_class=100 method=anacp class_order=1 last_blocks=4 projections=6
